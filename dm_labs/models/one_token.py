"""A Llama's layers for one new token, written flat. In the modules, Python takes as long as the matrix products."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm03_encoder_sublayer import SublayerConnection
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_labs.models.attention import Attention, Cache, torch_is_at_least
from dm_labs.models.fast import CheapDropout, FusedRotary
from dm_labs.models.linear import FastLinear
from dm_labs.models.variants import RMSNorm, ScaledRotary, SwiGLU

Step = Callable[[torch.Tensor], torch.Tensor]
STRUCTURE = (Encoder, nn.ModuleList, EncoderLayer, SublayerConnection)
PARTS = (Attention, FusedRotary, ScaledRotary, SwiGLU, RMSNorm, FastLinear, CheapDropout)


def is_llama(stack: Any) -> bool:
    """Made of just the classes that `flat_layer` stands for, with nothing changed, and no hook that it would skip."""
    for module in stack.modules():
        is_changed = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
        if type(module) not in STRUCTURE + PARTS or is_changed or module.training:
            return False
    rotaries = [getattr(layer.self_attn, "rotary", None) for layer in stack.layers]
    settings = {
        (type(one), *(each for each in vars(one).values() if type(each) in (int, float))) for one in rotaries if one
    }
    is_pre_norm = all(sublayer.norm_first for layer in stack.layers for sublayer in layer.sublayer)
    return all(rotaries) and len(settings) == 1 and is_pre_norm and torch_is_at_least("2.0")


def flat_stack(stack: Any, caches: list[Cache], precision: str) -> Step:
    """[1, 1, width] -> the same, as `stack` would give with these caches."""
    layers = [flat_layer(layer, cache, precision) for layer, cache in zip(stack.layers, caches)]
    attn = stack.layers[0].self_attn
    identity = torch.eye(attn.d_k)[None, :, None]  # [1, d_k as heads, 1 token, d_k]

    def step(new: torch.Tensor) -> torch.Tensor:
        rotation = attn.rotary(identity, caches[0].length)[0, :, 0]  # at one position, it is one matrix
        x = new[0].clone()
        for layer in layers:
            layer(x, rotation)
        return stack.norm(x[None])

    return step


def flat_layer(layer: Any, cache: Cache, precision: str) -> Callable[[torch.Tensor, torch.Tensor], None]:
    """It adds its two sublayers to `x` [1, width], in place."""
    attn, feed_forward, d_k = layer.self_attn, layer.feed_forward, layer.self_attn.d_k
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
    weight, eps, width = norm.weight, norm.eps, len(norm.weight)
    zeros = torch.zeros(width)
    return lambda x: torch.addcmul(
        zeros, x, weight, value=(torch.linalg.vector_norm(x).item() ** 2 / width + eps) ** -0.5
    )
