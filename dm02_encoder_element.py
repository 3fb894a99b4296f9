"""Lesson 2: attention, and the other parts that every layer is made of.

This is the longest lesson. Take one part at a time: the code and the output are numbered alike.

Part 1, masks. A mask says which words may be looked at. We hide padding, and later, the future.

Part 2, attention. "Bank" means one thing beside "river" and another beside "loan", so a word must
be able to look at the others. Each word makes three vectors: a QUERY (what I am looking for), a KEY
(what I can be found by) and a VALUE (what I hand over when found). A query is compared with every
key, softmax turns those scores into weights that sum to 1, and the word receives that weighted sum
of the values.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V

A recurrent network passes information along word by word, and it fades on the way. Here any two words
are one step apart, and all words are computed at once. The price is length x length scores.

Part 3, multi-head attention. One set of weights can follow only one question at a time. So we cut each
vector into several HEADS that attend side by side: one may find the subject, another the previous word.

Part 4, feed-forward. Attention moves information between words; this network works on each word alone.

    FeedForward(x) = max(0, x W1 + b1) W2 + b2

Part 5, layer normalisation keeps each word's numbers at a steady size.

    LayerNorm(x) = weight * (x - mean(x)) / sqrt(variance(x) + eps) + bias

Part 6, `clones` copies a module. The next lessons stack layers with it.

Paper: sections 3.2 and 3.3.

Try:
- Work out word 1's row of the 4 x 4 example on paper.
- Change 8 heads to 4. Which shapes change? Does the number of parameters?
- In part 2, pass `subsequent_mask(4)[0].T` as the mask. What can the first word see now?
"""

import copy
import math
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position

# Part 1: masks


def padding_mask(ids: torch.Tensor, pad_id: int = 0) -> torch.Tensor:
    """True for real tokens, False for padding."""
    return (ids != pad_id).unsqueeze(-2)  # [batch, length] -> [batch, 1, length]


def subsequent_mask(size: int, *, device: "torch.device | str | None" = None) -> torch.Tensor:
    """The causal mask: row i is True for positions 0 to i, and False for the future."""
    return torch.ones(1, size, size, dtype=torch.bool, device=device).tril()  # [1, size, size]


# Part 2: attention


def attention(
    query: torch.Tensor,  # [..., queries, d_k]
    key: torch.Tensor,  # [..., keys, d_k]
    value: torch.Tensor,  # [..., keys, d_v]
    mask: "torch.Tensor | None" = None,  # 1 or True may be looked at, 0 or False is hidden
    dropout: "nn.Module | None" = None,
) -> "tuple[torch.Tensor, torch.Tensor]":
    """Mix the values by how well each key fits each query. Return the mix, and the weights before dropout."""
    # Checks, for three kinds of mask that would be misread. Skip them on a first reading.
    if mask is not None:
        if mask.dtype != torch.bool and (mask < 0).any():
            raise ValueError("negative values mean PyTorch's additive mask; here 0 is hidden: pass mask == 0")
        if mask.dim() == 3 and max(query.dim(), key.dim()) == 4 and mask.size(0) != 1:
            raise ValueError(f"a mask of shape {list(mask.shape)} would land on the heads: pass mask.unsqueeze(1)")
        if mask.dim() > 1 and mask.size(-2) not in (1, query.size(-2)):
            raise ValueError(f"mask {list(mask.shape)} does not fit {query.size(-2)} queries: see padding_mask")

    # The formula. A hidden key gets the lowest possible score (-1e9 would overflow in float16).
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))  # [..., queries, keys]
    if mask is None:
        weights = F.softmax(scores, dim=-1)
    else:
        hidden = mask.to(scores.device) == 0
        scores = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
        weights = F.softmax(scores, dim=-1).masked_fill(hidden, 0.0)  # 0 even if every key is hidden
    kept = weights if dropout is None else dropout(weights)
    return kept @ value, weights  # [..., queries, d_v], [..., queries, keys]


# Part 3: multi-head attention


class MultiHeadAttention(nn.Module):
    """Project, split into heads, attend in each, merge the heads, project again."""

    def __init__(self, embed_dim: int, head: int, dropout_p: float = 0.1) -> None:
        super().__init__()
        if head < 1 or embed_dim % head != 0:
            raise ValueError(f"a width of {embed_dim} cannot be split into {head} equal heads")
        self.head = head
        self.d_k = embed_dim // head
        self.q_proj = nn.Linear(embed_dim, embed_dim)
        self.k_proj = nn.Linear(embed_dim, embed_dim)
        self.v_proj = nn.Linear(embed_dim, embed_dim)
        self.out_proj = nn.Linear(embed_dim, embed_dim)
        self.dropout = nn.Dropout(dropout_p)
        self.attn: "torch.Tensor | None" = None  # the last call's weights, to look at

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(1), key.size(1))

        query = self.split_heads(self.q_proj(query))  # [batch, head, queries, d_k]
        key = self.split_heads(self.k_proj(key))  # [batch, head, keys, d_k]
        value = self.split_heads(self.v_proj(value))  # [batch, head, keys, d_k]
        context, weights = attention(query, key, value, mask, self.dropout)
        self.attn = weights.detach()  # [batch, head, queries, keys]
        return self.out_proj(self.merge_heads(context))  # [batch, queries, embed_dim]

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, length, embed_dim] -> [batch, head, length, d_k]"""
        batch, length, _ = x.shape
        # Cut each word's vector first, then move the heads forward. One reshape would mix the words up.
        return x.reshape(batch, length, self.head, self.d_k).transpose(1, 2)

    def merge_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, head, length, d_k] -> [batch, length, embed_dim]"""
        batch, _, length, _ = x.shape
        return x.transpose(1, 2).reshape(batch, length, self.head * self.d_k)

    def align_mask(self, mask: torch.Tensor, batch: int, queries: int, keys: int) -> torch.Tensor:
        """Give the mask four axes, so that a sentence's mask cannot land on a head. Skip it on a first reading."""
        received = list(mask.shape)
        if mask.dim() == 2:
            if len(mask) == batch == queries and (mask != mask[0]).any():  # its rows could also be the sentences
                is_causal = mask.diagonal().all() and not mask.triu(1).any()
                if not is_causal:
                    raise ValueError(
                        f"mask of shape {received} could be [batch, keys] or [queries, keys]. "
                        "To hide padding, use padding_mask(ids); for one mask in every sentence, pass mask[None]."
                    )
            mask = mask[None, None]  # the same for every sentence and head
        elif mask.dim() == 3:
            if len(mask) != batch and len(mask) == self.head and (mask == mask[0]).all():
                mask = mask[:1]  # the lecture repeats one mask for each head, as in torch.zeros(8, 4, 4)
            mask = mask[:, None]  # the same for every head
        allowed = [(1, batch), (1, self.head), (1, queries), (keys,)]
        if mask.dim() != 4 or any(size not in sizes for size, sizes in zip(mask.shape, allowed)):
            raise ValueError(
                f"mask of shape {received}: expected [queries, keys], [batch, queries, keys] or "
                f"[batch, head, queries, keys] with batch={batch}, head={self.head}, queries={queries}, keys={keys} "
                "(any but keys may be 1). To hide padding, use padding_mask(ids). Per head, pass mask[None]."
            )
        return mask


# Part 4: the feed-forward network


class FeedForward(nn.Module):
    """Widen each word's vector, apply a non-linearity, and narrow it again: max(0, x W1 + b1) W2 + b2."""

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        dropout_p: float = 0.1,
        *,
        activation: "Callable[[torch.Tensor], torch.Tensor]" = F.relu,
    ) -> None:
        super().__init__()
        self.linear1 = nn.Linear(d_model, d_ff)
        self.linear2 = nn.Linear(d_ff, d_model)
        self.dropout = nn.Dropout(dropout_p)
        self.activation = activation  # without it, two linear layers are no better than one

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.activation(self.linear1(x))  # [batch, length, d_ff]
        return self.linear2(self.dropout(hidden))  # [batch, length, d_model]


# Part 5: layer normalisation


class LayerNorm(nn.Module):
    """Bring each word's vector to mean 0 and variance 1, then apply a learnt scale and shift."""

    def __init__(self, features: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))
        self.bias = nn.Parameter(torch.zeros(features))
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - x.mean(dim=-1, keepdim=True)
        variance = (centred * centred).mean(dim=-1, keepdim=True)  # divides by n; x.std() divides by n - 1
        # rsqrt is 1 / sqrt. With eps under the root, a constant vector still has a finite gradient.
        return centred * torch.rsqrt(variance + self.eps) * self.weight + self.bias


# Part 6: clones


def clones(module: nn.Module, N: int) -> nn.ModuleList:
    """N copies with weights of their own. The optimiser finds them in a ModuleList, but not in a plain list."""
    return nn.ModuleList([copy.deepcopy(module) for _ in range(N)])


# The example, and its figure


def use_multihead() -> torch.Tensor:
    """Let the example's words look at each other: [2, 4, 512]."""
    x = use_position()
    return MultiHeadAttention(embed_dim=512, head=8)(x, x, x, padding_mask(torch.tensor(SOURCE_IDS)))


def use_ff() -> torch.Tensor:
    """Pass the attended example through the feed-forward network: [2, 4, 512]."""
    return FeedForward(d_model=512, d_ff=2048)(use_multihead())


def draw_masks(x: torch.Tensor) -> None:
    """Draw the masks of the example's padded sentence, and one head's weights under them."""
    padding, causal = padding_mask(torch.tensor(SOURCE_IDS)), subsequent_mask(4)
    mha = MultiHeadAttention(512, 8)
    mha(x, x, x, padding & causal)
    assert mha.attn is not None
    grids = {
        "padding mask (1 = seen)": padding[1].expand(4, 4),
        "causal mask": causal[0],
        "padding & causal": (padding & causal)[1],
        "weights of head 0 (untrained)": mha.attn[1, 0],
    }
    figure = new_figure(12, 3.4)
    for axes, (title, grid) in zip(figure.subplots(1, 4), grids.items()):
        axes.imshow(grid.float().numpy(), cmap="Blues", vmin=0, vmax=1.6)
        axes.set(title=title, xlabel="key (3 is padding)", ylabel="query", xticks=range(4), yticks=range(4))
        for cell, number in enumerate(grid.flatten().tolist()):
            axes.text(cell % 4, cell // 4, f"{round(number, 2):g}", ha="center", va="center")
    save_figure(figure, "dm02_masks.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    x, mask = use_position(), padding_mask(torch.tensor(SOURCE_IDS))
    print("Part 1: masks. 1 may be looked at, and 0 is hidden.")
    show("padding mask", f"{list(mask.shape)}  {mask[:, 0].long().tolist()}")
    show("causal mask", f"{list(subsequent_mask(4).shape)}  {subsequent_mask(4)[0].long().tolist()}")

    print('\nPart 2: attention. Here a vector is [water, money], made by hand, and "bank" is [1, 1].')
    for word, vector in (("river", [3.0, 0.0]), ("loan", [0.0, 3.0])):
        sentence = torch.tensor([[1.0, 1.0], vector])  # each vector is its own query, key and value
        show(f"bank beside {word} {vector}", attention(sentence, sentence, sentence)[0][0])

    print("The same formula step by step, on 4 words of width 2:")
    q = torch.tensor([[1.0, 0], [0, 1], [1, 1], [0, 0]])
    k = torch.tensor([[1.0, 0], [0, 1], [0, 0], [1, 1]])
    v = torch.tensor([[1.0, 2], [3, 4], [5, 6], [7, 8]])
    output, weights = attention(q, k, v)
    for name, matrix in (("Q", q), ("K", k), ("V", v), ("Q K^T", q @ k.T)):
        show(name, matrix.long().tolist())
    for row in range(4):
        shares, mix = (" ".join(f"{n:.4f}" for n in numbers[row].tolist()) for numbers in (weights, output))
        show(f"word {row}: weights -> output", f"{shares} -> {mix}")
    print("Without sqrt(d_k), one key takes nearly all the weight, and softmax has little gradient:")
    scores = torch.randn(1000, 64) @ torch.randn(10, 64).T  # 1000 queries, 10 keys, d_k = 64
    show("mean top weight, unscaled", scores.softmax(-1).amax(-1).mean())
    show("mean top weight, / sqrt(64)", (scores / 8).softmax(-1).amax(-1).mean())

    print("\nPart 3: multi-head attention, shape by shape.")
    mha = MultiHeadAttention(512, 8)
    q, k, v = (mha.split_heads(linear(x)) for linear in (mha.q_proj, mha.k_proj, mha.v_proj))
    context, weights = attention(q, k, v, mask.unsqueeze(1))
    show("input", x.shape)
    show("queries, projected", mha.q_proj(x).shape)
    show(f"  cut into {mha.head} heads", q.transpose(1, 2).shape)
    show("  heads moved forward", q.shape)
    show("scores, and weights", weights.shape)
    show("weights @ values", context.shape)
    show("  heads moved back", context.transpose(1, 2).shape)
    show("  heads merged", mha.merge_heads(context).shape)
    show("after multi-head attention", use_multihead().shape)

    print("\nPart 4: the feed-forward network.")
    show("after feed-forward", use_ff().shape)

    print("\nPart 5: layer normalisation.")
    show("after LayerNorm", LayerNorm(512)(use_ff()).shape)
    show("LayerNorm of [1, 2, 3, 4]", LayerNorm(4)(torch.tensor([1.0, 2, 3, 4])))
    draw_masks(x)
