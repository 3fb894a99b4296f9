"""A lab's translator, moved into CTranslate2."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ctranslate2 import specs

from dm_labs.tokenization.tokens import END, START, UNKNOWN


def fill_linear(spec: Any, *linears: Any) -> None:
    """CTranslate2 joins the projections that read the same input."""
    spec.weight = torch.cat([linear.weight for linear in linears]).detach().numpy()
    spec.bias = torch.cat([linear.bias for linear in linears]).detach().numpy()


def fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = norm.weight.detach().numpy(), norm.bias.detach().numpy()


def fill_layer(spec: Any, layer: Any) -> None:
    attn, parts = layer.self_attn, [spec.self_attention, spec.ffn]
    fill_linear(spec.self_attention.linear[0], attn.q_proj, attn.k_proj, attn.v_proj)
    fill_linear(spec.self_attention.linear[1], attn.out_proj)
    if attn := getattr(layer, "src_attn", None):
        parts.insert(1, spec.attention)
        for linear, ours in zip(spec.attention.linear, [[attn.q_proj], [attn.k_proj, attn.v_proj], [attn.out_proj]]):
            fill_linear(linear, *ours)
    fill_linear(spec.ffn.linear_0, layer.feed_forward.linear1)
    fill_linear(spec.ffn.linear_1, layer.feed_forward.linear2)
    for part, sublayer in zip(parts, layer.sublayer):
        fill_norm(part.layer_norm, sublayer.norm)


def save(task: Any, folder: str) -> None:
    s, model = task.settings, task.model
    if (s.activation, s.norm, s.normalization, s.bias, s.kv_heads, s.qk_norm) != ("relu", "pre", "layer", "all", 0, 0):
        raise SystemExit("this benchmark converts only the lab's default design, of any size and positions")
    rotary = {"rotary_dim": 0, "rotary_interleave": False} if s.positions == "rotary" else {}  # 0: the whole head
    encoder = specs.TransformerEncoderSpec(s.layers, s.heads, **rotary)
    decoder = specs.TransformerDecoderSpec(s.layers, s.heads, **rotary)
    sides = [
        (encoder, encoder.embeddings[0], model.encoder, model.source_embed),
        (decoder, decoder.embeddings, model.decoder, model.target_embed),
    ]
    for spec, table, stack, embed in sides:
        table.weight = embed[0].embed.weight.detach().numpy()
        if hasattr(spec, "position_encodings"):
            zeros = np.zeros((s.max_length, s.width), dtype=np.float32)
            spec.position_encodings.encodings = zeros if rotary else embed[1].pe[0].detach().numpy()
        fill_norm(spec.layer_norm, stack.norm)
        for theirs, ours in zip(spec.layer, stack.layers):
            fill_layer(theirs, ours)
    fill_linear(decoder.projection, model.generator.linear)
    decoder.projection.bias[list(task.target.markers.never)] = -1e9
    whole = specs.TransformerSpec(encoder, decoder)
    whole.register_source_vocabulary(task.source.tokens)
    whole.register_target_vocabulary(task.target.tokens)
    config, names = whole.config, task.target.tokens
    config.unk_token, config.eos_token, config.layer_norm_epsilon = names[UNKNOWN], names[END], s.eps
    config.bos_token = config.decoder_start_token = names[START]
    whole.validate()
    whole.optimize()
    whole.save(folder)
