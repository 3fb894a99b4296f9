"""Pair our modules with their torch.nn counterparts, and compare outputs and gradients."""

import torch
import torch.nn as nn

from dm02_encoder_element import FeedForward, MultiHeadAttention, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm06_decoder_layer import DecoderLayer

WIDTH, HEADS, FF = 16, 4, 24
# The references stay in train mode: their eval path zeroes the padding.
SETTINGS = dict(dim_feedforward=FF, dropout=0.0, layer_norm_eps=1e-6, batch_first=True)


def attn():
    return MultiHeadAttention(WIDTH, HEADS, 0.0)


def encoder_layers(norm_first):
    ours = EncoderLayer(WIDTH, attn(), FeedForward(WIDTH, FF, 0.0), 0.0, norm_first=norm_first)
    return ours, nn.TransformerEncoderLayer(WIDTH, HEADS, norm_first=norm_first, **SETTINGS)


def decoder_layers(norm_first):
    ours = DecoderLayer(WIDTH, attn(), attn(), FeedForward(WIDTH, FF, 0.0), 0.0, norm_first=norm_first)
    return ours, nn.TransformerDecoderLayer(WIDTH, HEADS, norm_first=norm_first, **SETTINGS)


def padded_ids(lengths):
    return torch.randint(3, 20, (len(lengths), max(lengths))) * (
        torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    )


def vectors(ids, width=WIDTH):
    return torch.randn(*ids.shape, width, dtype=torch.float64, requires_grad=True)


def decoder_masks(source, target):
    """Our two masks, and the same as keywords for torch.nn, where True means hidden."""
    causal = subsequent_mask(target.size(1))
    theirs = dict(tgt_mask=~causal[0], tgt_key_padding_mask=target == 0, memory_key_padding_mask=source == 0)
    return (padding_mask(source), padding_mask(target) & causal), theirs


RENAMED = {
    "multihead_attn": "src_attn",
    "linear1": "feed_forward.linear1",
    "linear2": "feed_forward.linear2",
    "norm1": "sublayer.0.norm",
    "norm2": "sublayer.1.norm",
    "norm3": "sublayer.2.norm",
}


def share_weights(ours, theirs):
    """Give both the same random float64 weights. Return (their parameter, our parameters in it) pairs."""
    own = dict(ours.double().named_parameters())
    for parameter in own.values():
        nn.init.normal_(parameter, std=0.4)  # norms and biases too, so that a mix-up shows
    pairs = []
    for name, parameter in theirs.double().named_parameters():
        name = ".".join(RENAMED.get(part, part) for part in name.split("."))
        names = [name.replace("in_proj_", f"{x}_proj.") for x in "qkv"] if "in_proj_" in name else [name]
        pairs.append((parameter, [own[n] for n in names]))
        parameter.data.copy_(torch.cat(pairs[-1][1]))
    return pairs


def assert_same(ours, theirs, inputs, pairs):
    """Outputs, and the gradients of inputs and weights, agree to 1e-9."""
    assert ours.shape == theirs.shape
    assert (ours - theirs).abs().max() < 1e-9
    direction = torch.randn_like(ours)

    def gradients(output, weights):
        found = torch.autograd.grad(output, [*inputs, *weights], direction, retain_graph=True)
        return torch.cat([gradient.flatten() for gradient in found])

    our_gradients = gradients(ours, [part for _, parts in pairs for part in parts])
    their_gradients = gradients(theirs, [whole for whole, _ in pairs])
    assert our_gradients.abs().max() > 1e-3
    assert (our_gradients - their_gradients).abs().max() < 1e-9
