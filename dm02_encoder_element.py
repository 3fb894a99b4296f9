"""Lesson 2: attention, and the other parts that every layer is made of.

A LAYER is one step that turns vectors into new vectors. Big layers are built from small ones.
This is the longest lesson. Take one part at a time: the code and the output are numbered alike.

Part 1, masks. In part 2, words will look at each other. A MASK says which words may be looked at. The PADDING
MASK hides padding. The CAUSAL MASK hides later words, which the decoder of lesson 7 has not written yet.

Part 2, attention. "Bank" means the water's edge beside "river", but a business beside "loan". So a word must
be able to look at the others. Each word has three vectors: a QUERY (what I am looking for), a KEY
(the label that others find me by) and a VALUE (what I hand over when found). They are the rows of Q, K and V.

The SCORE of a query and a key is their dot product: multiply the matching numbers, and add the results.
SOFTMAX turns one query's scores into ATTENTION WEIGHTS. It computes exp(score) for each, and divides by their sum.
So the weights are positive and sum to 1. The word receives the weighted sum of the values, its CONTEXT.
These weights are not parameters: each sentence gets its own.

    Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V

K^T is K transposed. `d_k` is the width of a query or a key, and `d_v` that of a value. In a shape, `queries`
and `keys` say how many there are, and `...` stands for any earlier axes, such as the batch.

Why sqrt(d_k)? Scores grow with d_k, until softmax gives one key nearly all the weight. Then a small change
in a score changes almost nothing. Training lowers the model's ERROR: how far its output is from the right one.
It follows the GRADIENT, which says how much the error changes when a parameter, or a result along the way,
changes a little. With a gradient near 0, the model hardly learns.

Part 3, multi-head attention. A LINEAR LAYER, or PROJECTION, computes x W + b with learnt parameters W and b.
In `nn.Linear(m, n)`, W is an m x n matrix and b is n numbers, so each word's m features become n.
Three projections turn each word's vector into its query, key and value.
One attention can follow only one question at a time. So we cut those vectors into several HEADS, each with
its own attention: one may find the subject, another the previous word. 512 features make 8 heads with d_k = 64.

Part 4, feed-forward. Attention moves information between words; this network works on each word alone.
It widens the word's vector to `d_ff` features, and narrows it again. In between is an ACTIVATION, a function
that is not linear. Ours is ReLU, max(0, x), which sets negative numbers to 0.

    FeedForward(x) = max(0, x W1 + b1) W2 + b2

Part 5, layer normalisation keeps each word's numbers at a steady size. The VARIANCE is their mean squared
distance from their mean, and its root is the standard deviation. The tiny number `eps` prevents division by 0.
`weight` and `bias` are parameters: with them, the model can still choose each feature's size and centre.

    LayerNorm(x) = weight * (x - mean(x)) / sqrt(variance(x) + eps) + bias

Part 6, `clones` copies a module. The next lessons stack layers with it.

Paper: sections 3.2 and 3.3.

Try:
- Work out word 1's row of the 4 x 4 example on paper.
- In the experiment of part 3, change 8 heads to 16. Which shapes change?
- In the 4-word example, call `attention(q, k, v, subsequent_mask(4)[0])`. Which weights become 0?
"""

import copy
import math
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import *  # passes all the earlier lessons' names on to the next one
from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position

# Part 1: masks


def padding_mask(ids: torch.Tensor, pad_id: int = 0) -> torch.Tensor:
    """A bool tensor: True for real tokens, False for padding."""
    # Axis -1 is the last, and -2 the one before it. The new axis of size 1 is broadcast to every word that looks.
    return (ids != pad_id).unsqueeze(-2)  # [batch, length] -> [batch, 1, length]


def subsequent_mask(size: int, *, device: "torch.device | str | None" = None) -> torch.Tensor:
    """The causal mask, a bool tensor: row i is True for positions 0 to i, and False for later ones.

    `device` says where the tensor is kept, such as "cpu" or "cuda" (a GPU). Arguments after `*` must be named.
    """
    # tril keeps the lower triangle, with the diagonal.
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
    d_k = query.size(-1)
    # @ is the matrix product of the last two axes, done separately for each sentence (and each head, in part 3).
    # transpose(-2, -1) swaps those two axes, which gives K^T.
    scores = query @ key.transpose(-2, -1) / math.sqrt(d_k)  # [..., queries, keys]
    if mask is None:
        weights = F.softmax(scores, dim=-1)  # along the last axis, so each query's weights sum to 1
        kept = weights if dropout is None else dropout(weights)
        return kept @ value, weights  # [..., queries, d_v], [..., queries, keys]

    # These three checks only catch wrong masks. They compute nothing, so you need not study them.
    if mask.dtype != torch.bool and (mask < 0).any():
        raise ValueError("negative values mean PyTorch's additive mask; here 0 is hidden: pass mask == 0")
    if mask.dim() == 3 and scores.dim() == 4 and mask.size(0) != 1:
        raise ValueError(f"a mask of shape {list(mask.shape)} would land on the heads: pass mask.unsqueeze(1)")
    if mask.dim() > 1 and mask.size(-2) not in (1, query.size(-2)):
        raise ValueError(f"mask {list(mask.shape)} does not fit {query.size(-2)} queries: see padding_mask")

    # A hidden key gets the lowest possible score, which softmax turns into a weight of 0.
    hidden = mask.to(scores.device) == 0  # True where a key is hidden; to() moves the mask to the scores' device
    lowest = torch.finfo(scores.dtype).min  # the most negative number that this dtype can hold
    scores = scores.masked_fill(hidden, lowest)  # writes `lowest` wherever `hidden` is True
    weights = F.softmax(scores, dim=-1).masked_fill(hidden, 0.0)  # 0 even if every key is hidden
    kept = weights if dropout is None else dropout(weights)
    return kept @ value, weights


# Part 3: multi-head attention


class MultiHeadAttention(nn.Module):
    """Project, split into heads, attend in each, merge the heads, project again.

    `embed_dim` is d_model, `head` is the number of heads, and `dropout_p` is the fraction that dropout sets to 0.
    `forward` takes the word vectors that Q, K and V are made from. Until lesson 6, all three are the same x.
    """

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
        self.attn: "torch.Tensor | None" = None  # `forward` keeps its attention weights here, for us to look at

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        query = self.split_heads(self.q_proj(query))  # [batch, head, queries, d_k]
        key = self.split_heads(self.k_proj(key))  # [batch, head, keys, d_k]
        value = self.split_heads(self.v_proj(value))  # [batch, head, keys, d_k]
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(2), key.size(2))  # [batch, 1, queries, keys]
        context, weights = attention(query, key, value, mask, self.dropout)
        self.attn = weights.detach()  # [batch, head, queries, keys]; detach(): just the numbers, no gradients
        return self.out_proj(self.merge_heads(context))  # [batch, queries, embed_dim]

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, length, embed_dim] -> [batch, head, length, d_k]"""
        batch, length, _ = x.shape
        # Cut each word's vector first, then move the heads forward. One reshape alone would mix the words up.
        x = x.reshape(batch, length, self.head, self.d_k)  # the same numbers in the same order, in a new shape
        return x.transpose(1, 2)  # swaps axes 1 and 2

    def merge_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, head, length, d_k] -> [batch, length, embed_dim]"""
        batch, _, length, _ = x.shape
        x = x.transpose(1, 2)  # [batch, length, head, d_k]
        return x.reshape(batch, length, self.head * self.d_k)

    def align_mask(self, mask: torch.Tensor, batch: int, queries: int, keys: int) -> torch.Tensor:
        """Give the mask four axes, as the scores have. Else broadcasting would give a sentence's mask to a head.

        For our masks, this is just `mask.unsqueeze(1)`. The rest handles other shapes, and you can skip it.
        """
        received = list(mask.shape)
        if mask.dim() == 3:
            if len(mask) != batch and len(mask) == self.head and (mask == mask[0]).all():
                mask = mask[:1]  # some courses repeat one mask for each head, as in torch.zeros(8, 4, 4)
            mask = mask.unsqueeze(1)  # the same for every head
        elif mask.dim() == 2:
            if len(mask) == batch == queries and (mask != mask[0]).any():  # its rows could also be the sentences
                is_causal = mask.diagonal().all() and not mask.triu(1).any()
                if not is_causal:
                    raise ValueError(
                        f"mask of shape {received} could be [batch, keys] or [queries, keys]. "
                        "To hide padding, use padding_mask(ids); for one mask in every sentence, pass mask[None]."
                    )
            mask = mask.unsqueeze(0).unsqueeze(0)  # the same for every sentence and head
        allowed = [(1, batch), (1, self.head), (1, queries), (keys,)]  # the sizes that each axis may have
        if mask.dim() != 4 or any(size not in sizes for size, sizes in zip(mask.shape, allowed)):
            raise ValueError(
                f"mask of shape {received}: expected [queries, keys], [batch, queries, keys] or "
                f"[batch, head, queries, keys] with batch={batch}, head={self.head}, queries={queries}, keys={keys} "
                "(any but keys may be 1). To hide padding, use padding_mask(ids). Per head, pass mask[None]."
            )
        return mask


# Part 4: the feed-forward network


class FeedForward(nn.Module):
    """Widen each word's vector, apply the activation, and narrow it again: max(0, x W1 + b1) W2 + b2."""

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        dropout_p: float = 0.1,
        *,
        activation: "Callable" = F.relu,  # any function from a tensor to a tensor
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
        self.weight = nn.Parameter(torch.ones(features))  # nn.Parameter marks a tensor as one to train
        self.bias = nn.Parameter(torch.zeros(features))
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Each word has its own mean. keepdim leaves an axis of size 1, for broadcasting.
        mean = x.mean(dim=-1, keepdim=True)  # [batch, length, 1]
        centred = x - mean
        variance = (centred * centred).mean(dim=-1, keepdim=True)  # [batch, length, 1]
        # rsqrt is 1 / sqrt.
        return centred * torch.rsqrt(variance + self.eps) * self.weight + self.bias  # [batch, length, d_model]


# Part 6: clones


def clones(module: nn.Module, N: int) -> nn.ModuleList:
    """N copies, each with its own parameters. Training finds them in an nn.ModuleList, but not in a plain list."""
    return nn.ModuleList([copy.deepcopy(module) for _ in range(N)])


# The example, and its figure


def use_multihead() -> torch.Tensor:
    """Let the example's words look at each other: [2, 4, 512]."""
    x = use_position()
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    mha = MultiHeadAttention(embed_dim=512, head=8)
    return mha(x, x, x, mask)  # the queries, the keys and the values are all made from x


def use_ff() -> torch.Tensor:
    """Pass the attended example through the feed-forward network: [2, 4, 512]."""
    feed_forward = FeedForward(d_model=512, d_ff=2048)
    return feed_forward(use_multihead())


def draw_masks(x: torch.Tensor) -> None:
    """Draw the masks of the example's padded sentence, and one head's weights under them."""
    padding = padding_mask(torch.tensor(SOURCE_IDS))
    causal = subsequent_mask(4)
    both = padding & causal  # True only where both are True
    mha = MultiHeadAttention(512, 8)
    mha(x, x, x, both)
    grids = {
        "padding mask (1 = seen)": padding[1].expand(4, 4),
        "causal mask": causal[0],
        "both masks": both[1],
        "weights of head 0 (untrained)": mha.attn[1, 0],
    }
    figure = new_figure(12, 3.4)
    for axes, title in zip(figure.subplots(1, 4), grids):
        numbers = grids[title].float().tolist()
        axes.imshow(numbers, cmap="Blues", vmin=0, vmax=1.6)
        axes.set(title=title, xticks=range(4), yticks=range(4))
        axes.set(xlabel="key (3 is padding)", ylabel="query")
        for row in range(4):
            for column in range(4):
                axes.text(column, row, f"{round(numbers[row][column], 2):g}", ha="center", va="center")
    save_figure(figure, "dm02_masks.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    x = use_position()
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    causal = subsequent_mask(4)
    print("Part 1: masks. 1 may be looked at, and 0 is hidden. Each row is one word that looks.")
    show(f"padding mask {list(mask.shape)}", mask.int().tolist())  # int() turns True and False into 1 and 0
    show(f"causal mask {list(causal.shape)}", causal.int().tolist())

    print('\nPart 2: attention. Here a vector is [water, money]. "bank" is [1, 1], and moves towards its neighbour:')
    for word, vector in (("river", [3.0, 0.0]), ("loan", [0.0, 3.0])):
        sentence = torch.tensor([[1.0, 1.0], vector])  # each vector is its own query, key and value
        output, weights = attention(sentence, sentence, sentence)
        show(f"new bank, beside {word}={vector}", output[0])

    print("The same formula, on 4 words of width 2:")
    q = torch.tensor([[1.0, 0], [0, 1], [1, 1], [0, 0]])
    k = torch.tensor([[1.0, 0], [0, 1], [0, 0], [1, 1]])
    v = torch.tensor([[1.0, 2], [3, 4], [5, 6], [7, 8]])
    output, weights = attention(q, k, v)
    show("Q", q.int().tolist())
    show("K", k.int().tolist())
    show("V", v.int().tolist())
    show("Q K^T", (q @ k.T).int().tolist())
    for row in range(4):
        shares = " ".join(f"{number:.4f}" for number in weights[row].tolist())
        mix = " ".join(f"{number:.4f}" for number in output[row].tolist())
        show(f"word {row}: weights -> output", f"{shares} -> {mix}")

    print("Without sqrt(d_k), one key of 10 takes nearly all the weight (averages over 1000 queries):")
    scores = torch.randn(1000, 64) @ torch.randn(10, 64).T  # 1000 random queries, 10 random keys, d_k = 64
    unscaled = F.softmax(scores, dim=-1)
    scaled = F.softmax(scores / math.sqrt(64), dim=-1)
    show("largest weight, unscaled", unscaled.amax(dim=-1).mean())  # amax gives the largest along an axis
    show("largest weight, scores / sqrt(64)", scaled.amax(dim=-1).mean())

    print("\nPart 3: multi-head attention, shape by shape.")
    mha = MultiHeadAttention(512, 8)
    q = mha.split_heads(mha.q_proj(x))
    k = mha.split_heads(mha.k_proj(x))
    v = mha.split_heads(mha.v_proj(x))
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

    print("\nPart 4: the feed-forward network keeps the shape.")
    show("after feed-forward", use_ff().shape)

    print("\nPart 5: layer normalisation keeps the shape, and gives mean 0 and variance 1.")
    norm = LayerNorm(512)
    show("after LayerNorm", norm(use_ff()).shape)
    small_norm = LayerNorm(4)
    show("LayerNorm of [1, 2, 3, 4]", small_norm(torch.tensor([1.0, 2, 3, 4])))
    draw_masks(x)
