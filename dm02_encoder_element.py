"""Lesson 2: attention, and the other parts that every layer is made of.

"Bank" means one thing beside "river" and another beside "loan", so a word must be able to look
at the others. Each word makes three vectors: a QUERY (what I am looking for), a KEY (what I can
be found by) and a VALUE (what I hand over when found). A query is compared with every key,
softmax turns those scores into weights that sum to 1, and the word receives that weighted mix
of the values. A mask hides keys that must not be looked at: padding, and later, the future.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V

One set of weights can follow only one question at a time. So we cut each vector into several
HEADS that attend side by side: one may find the verb's subject, another the previous word.

A recurrent network passes news along word by word, and it fades on the way. Here any two words
are one step apart, and all words are computed at once. The price is length x length scores.

Attention moves information between words. `FeedForward` then works on each word alone, and
`LayerNorm` keeps each word's numbers at a steady size.

Paper: sections 3.2 and 3.3.

Try:
- Work out the second row of the 4 x 4 example on paper.
- Change 8 heads to 4. Which shapes change? Does the number of parameters?
- Pass `subsequent_mask(4).transpose(1, 2)` as the mask. What can the first word see now?
"""

import copy
import math
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position


def padding_mask(ids: torch.Tensor, pad_id: int = 0) -> torch.Tensor:
    """True for real tokens, False for padding."""
    return (ids != pad_id).unsqueeze(-2)  # [batch, length] -> [batch, 1, length]


def subsequent_mask(size: int, *, device: "torch.device | str | None" = None) -> torch.Tensor:
    """The causal mask: row i is True for positions 0 to i, and False for the future."""
    return torch.ones(1, size, size, dtype=torch.bool, device=device).tril()  # [1, size, size]


def attention(
    query: torch.Tensor,  # [..., queries, d_k]
    key: torch.Tensor,  # [..., keys, d_k]
    value: torch.Tensor,  # [..., keys, d_v]
    mask: "torch.Tensor | None" = None,  # 1 or True may be looked at, 0 or False is hidden
    dropout: "nn.Module | None" = None,
) -> "tuple[torch.Tensor, torch.Tensor]":
    """Mix the values by how well each key fits each query. Return the mix, and the weights before dropout."""
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))  # [..., queries, keys]
    if mask is None:
        weights = F.softmax(scores, dim=-1)
    else:
        if mask.dtype != torch.bool and (mask < 0).any():
            raise ValueError(
                "negative values mean PyTorch's additive mask; here 1 is seen and 0 hidden: pass mask == 0"
            )
        if mask.dim() == 3 and scores.dim() == 4 and mask.size(0) != 1:
            raise ValueError(f"a mask of shape {list(mask.shape)} would land on the heads: pass mask.unsqueeze(1)")
        if mask.dim() > 1 and mask.size(-2) not in (1, scores.size(-2)):
            raise ValueError(f"mask {list(mask.shape)} does not fit scores {list(scores.shape)}: see padding_mask")
        hidden = mask.to(scores.device) == 0
        # Softmax turns the lowest number into a weight of 0. (-1e9 would overflow in float16.)
        scores = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
        # If every key is hidden, softmax still shares out its 1 among them: take it back.
        weights = F.softmax(scores, dim=-1).masked_fill(hidden, 0.0)
    kept = weights if dropout is None else dropout(weights)
    return kept @ value, weights  # [..., queries, d_v], [..., queries, keys]


def clones(module: nn.Module, N: int) -> nn.ModuleList:
    """N copies with weights of their own. The optimiser finds them in a ModuleList, but not in a plain list."""
    return nn.ModuleList([copy.deepcopy(module) for _ in range(N)])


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
        """Give the mask the scores' four axes, so that a sentence's mask cannot land on a head."""
        received = list(mask.shape)
        if mask.dim() == 2:
            mask = mask[None, None]  # the same for every sentence and head
        elif mask.dim() == 3:
            mask = mask[:, None] if mask.size(0) in (1, batch) else mask[None]  # per sentence, else per head
        allowed = [(1, batch), (1, self.head), (1, queries), (keys,)]
        if mask.dim() != 4 or any(size not in sizes for size, sizes in zip(mask.shape, allowed)):
            raise ValueError(
                f"mask of shape {received}: expected [queries, keys], [batch, queries, keys], [head, queries, keys] or "
                f"[batch, head, queries, keys] with batch={batch}, head={self.head}, queries={queries}, keys={keys} "
                "(any but keys may be 1). To hide padding, use padding_mask(ids)."
            )
        return mask


class FeedForward(nn.Module):
    """Widen each word's vector, bend it, and narrow it again: max(0, x W1 + b1) W2 + b2."""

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
    mha = MultiHeadAttention(512, 8)
    q, k, v = (mha.split_heads(linear(x)) for linear in (mha.q_proj, mha.k_proj, mha.v_proj))
    context, weights = attention(q, k, v, mask.unsqueeze(1))
    show("input", x.shape)
    show("padding mask", mask.shape)
    show("queries, projected", mha.q_proj(x).shape)
    show("  cut into 8 heads", q.transpose(1, 2).shape)
    show("  heads moved forward", q.shape)
    show("scores, and weights", weights.shape)
    show("weights @ values", context.shape)
    show("  heads moved back", context.transpose(1, 2).shape)
    show("  heads merged", mha.merge_heads(context).shape)
    show("after multi-head attention", use_multihead().shape)
    show("after feed-forward", use_ff().shape)
    show("after LayerNorm", LayerNorm(512)(use_ff()).shape)

    print("\nAttention by hand, on 4 words of width 2:")
    q = torch.tensor([[1.0, 0], [0, 1], [1, 1], [0, 0]])
    k = torch.tensor([[1.0, 0], [0, 1], [0, 0], [1, 1]])
    v = torch.tensor([[1.0, 2], [3, 4], [5, 6], [7, 8]])
    output, weights = attention(q, k, v)
    for name, matrix in (("Q", q), ("K", k), ("V", v), ("Q K^T", q @ k.T)):
        show(name, matrix.long().tolist())
    for row in range(4):
        shares, mix = (" ".join(f"{n:.4f}" for n in numbers[row].tolist()) for numbers in (weights, output))
        show(f"word {row}: weights -> output", f"{shares} -> {mix}")

    print("\nWithout sqrt(d_k), one key takes nearly all the weight, and softmax has little gradient:")
    scores = torch.randn(1000, 64) @ torch.randn(10, 64).T  # 1000 queries, 10 keys, d_k = 64
    show("mean top weight, unscaled", scores.softmax(-1).amax(-1).mean())
    show("mean top weight, / sqrt(64)", (scores / 8).softmax(-1).amax(-1).mean())
    draw_masks(x)
