"""A Llama's layers for one new token, written flat. In the modules, Python takes as long as the matrix products."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import subsequent_mask
from dm03_encoder_sublayer import SublayerConnection
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_labs.models.attention import Attention, Cache, torch_is_at_least
from dm_labs.models.fast import CheapDropout, FusedRotary, is_untouched
from dm_labs.models.linear import PRECISION, FastLinear
from dm_labs.models.variants import ScaledRotary
from dm_labs.system.context import set_variable
from dm_projects.p5_llama import RMSNorm, SwiGLU

Step = Callable[[torch.Tensor], torch.Tensor]
STRUCTURE = (Encoder, nn.ModuleList, EncoderLayer, SublayerConnection)
PARTS = (Attention, FusedRotary, ScaledRotary, SwiGLU, RMSNorm, FastLinear, CheapDropout)


def is_llama(stack: Any) -> bool:
    """Whether `flat_layer` can stand for its layers."""
    if not (torch_is_at_least("2.0") and is_untouched(stack)):
        return False
    if any(type(module) not in STRUCTURE + PARTS or module.training for module in stack.modules()):
        return False
    rotaries = [getattr(layer.self_attn, "rotary", None) for layer in stack.layers]
    settings = {(type(one), *(n for n in vars(one).values() if type(n) in (int, float))) for one in rotaries if one}
    is_pre_norm = all(sublayer.norm_first for layer in stack.layers for sublayer in layer.sublayer)
    is_float32 = all(weight.dtype == torch.float32 for weight in stack.parameters())
    return all(rotaries) and len(settings) == 1 and is_pre_norm and is_float32 and agrees(stack.layers[0])


def agrees(layer: Any) -> bool:
    """Try two tokens both ways: a student may have edited the lessons or project 5."""
    x = torch.randn(1, 2, layer.d_model, generator=torch.Generator().manual_seed(0))
    with set_variable(PRECISION, "float32"):
        expected = layer(x, subsequent_mask(2))
    step = flat_layer(layer, Cache(grows=True), "float32")
    for position in range(2):
        step(x[:, position], rotation_at(layer.self_attn, position))
    return bool((x - expected).norm() < 1e-4 * expected.norm())


def rotation_at(attn: Any, position: int) -> torch.Tensor:
    """At one position, rotating is a product with one matrix: [d_k, d_k]."""
    return attn.rotary(torch.eye(attn.d_k)[None, :, None], position)[0, :, 0]


def flat_stack(stack: Any, caches: list[Cache], precision: str) -> Step:
    """[1, 1, width] -> the same, as `stack` would give with these caches."""
    layers = [flat_layer(layer, cache, precision) for layer, cache in zip(stack.layers, caches)]

    def step(new: torch.Tensor) -> torch.Tensor:
        x = new[0].clone()
        rotation = rotation_at(stack.layers[0].self_attn, caches[0].length)
        with torch.inference_mode():
            for layer in layers:
                layer(x, rotation)
        return stack.norm(x[None])

    return step


def flat_layer(layer: Any, cache: Cache, precision: str) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """It adds its two sublayers to `x` [1, width], in place."""
    attn = layer.self_attn
    feed_forward = layer.feed_forward
    d_k = layer.self_attn.d_k
    linears = [attn.q_proj, attn.k_proj, attn.v_proj, attn.out_proj]
    linears += [feed_forward.gate, feed_forward.linear1, feed_forward.linear2]
    q_proj, k_proj, v_proj, out_proj, gate, up, down = (
        linear.in_int8().for_one_token() if precision == "int8" else linear.for_one_token() for linear in linears
    )
    first_norm, second_norm = (flat_norm(sublayer.norm) for sublayer in layer.sublayer)
    q_norm, k_norm = (getattr(attn, name, lambda x: x) for name in ("q_norm", "k_norm"))
    kv_head = len(attn.k_proj.weight) // d_k

    def step(x: torch.Tensor, rotation: torch.Tensor) -> None:
        h = first_norm(x)
        # The query heads that share keys stand where a sequence's tokens would: [1, kv_head, head / kv_head, d_k].
        query = q_norm(q_proj(h).view(1, kv_head, -1, d_k)) @ rotation
        key = k_norm(k_proj(h).view(1, kv_head, 1, d_k)) @ rotation
        context = F.scaled_dot_product_attention(query, *cache.extend(key, v_proj(h).view(1, kv_head, 1, d_k)))
        h = second_norm(x.add_(out_proj(context.reshape(1, -1))))
        x.add_(down(feed_forward.activation(gate(h)).mul_(up(h))))

    return step


def flat_norm(norm: RMSNorm) -> Step:
    weight = norm.weight
    eps = norm.eps
    width = len(norm.weight)
    zeros = torch.zeros(width)
    return lambda x: torch.addcmul(
        zeros, x, weight, value=(torch.linalg.vector_norm(x).item() ** 2 / width + eps) ** -0.5
    )
