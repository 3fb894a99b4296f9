"""第 2 课：注意力，以及组成每一层的其他部件。

一个层（layer）就是把向量变成新向量的一步，大的层由小的层组成。这是最长的一课。请一次只学一个部分：
代码和输出的编号是对应的。

第 1 部分：掩码。在第 2 部分里，词与词要互相“看”。掩码（mask）规定哪些词可以看。填充掩码遮住填充；
因果掩码遮住后面的词，因为第 7 课的解码器那时还没有写出它们。

第 2 部分：注意力。“苹果”挨着“吃”是一个意思，挨着“手机”是另一个意思，所以每个词都得能看到别的词。
每个词有三个向量：查询（query，我在找什么）、键（key，别人凭什么找到我）和值（value，找到我之后能得到什么）。
它们分别是矩阵 Q、K、V 里的一行。

查询和键的点积（对应的数相乘，再相加）叫分数（score）。softmax 把一个查询的各个分数变成注意力权重：
先对每个分数求 e 的幂，再除以这些幂的总和。所以权重都是正数，加起来等于 1。这个词最后得到的是所有值的加权和，
叫上下文向量（context）。注意力权重不是参数：每个句子都要重新算。

    Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V

K^T 是 K 的转置。`d_k` 是查询和键的宽度，`d_v` 是值的宽度。在形状里，`queries` 和 `keys` 是查询和键的个数，
`...` 代表前面任意多个维度，比如批次。

为什么要除以 sqrt(d_k)？d_k 越大，分数就越大，softmax 会把几乎全部权重都给一个键。这时稍微改动分数，
结果几乎不变。训练要减小误差，也就是输出与正确答案的差距。它靠的是梯度：某个参数或中间结果稍微变一点，
误差会变多少。梯度接近 0，模型就几乎学不动。

第 3 部分：多头注意力。线性层 `nn.Linear(m, n)` 把每个词的 m 个特征变成 n 个：它计算 x W + b，
其中 W 和 b 是可学习的参数；这种变换也叫投影。三个投影把每个词的向量分别变成查询、键和值。
一次注意力只能关注一种关系，所以我们把这些向量切成几个头（head），让它们各自做注意力：一个头也许在找主语，
另一个在看前一个词。512 个特征分成 8 个头，每个头的 d_k = 64。

第 4 部分：前馈网络。注意力在词与词之间传递信息；前馈网络则单独加工每个词。它先把词向量变宽到 `d_ff` 个特征，
再变回原来的宽度。中间是激活函数，也就是一个非线性的函数。我们用的是 ReLU，即 max(0, x)，它把负数变成 0。

    FeedForward(x) = max(0, x W1 + b1) W2 + b2

第 5 部分：层归一化（也叫层规范化），让每个词的数值大小保持稳定。mean 是均值；variance 是方差，
即各个数与均值之差的平方的平均，开平方就是标准差。`eps` 是一个极小的数，用来避免除以 0。
`weight` 和 `bias` 是参数，让模型仍能自己决定每个特征的大小和中心。

    LayerNorm(x) = weight * (x - mean(x)) / sqrt(variance(x) + eps) + bias

第 6 部分：`clones` 用来复制模块。后面几课靠它把层叠起来。

论文：第 3.2 和 3.3 节。

试一试：
- 用纸笔算出 4 × 4 那个例子的第二行（输出里的“词 1”）。
- 在第 3 部分的实验里，把 8 个头改成 16 个。哪些形状变了？
- 在 4 个词的例子里，改为调用 `attention(q, k, v, subsequent_mask(4)[0])`。哪些权重变成了 0？
"""

import copy
import math
from typing import Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import *  # 把前面各课的名字都传给下一课
from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position
from dm01_input import in_figure, set_up_chinese

# 第 1 部分：掩码


def padding_mask(ids: torch.Tensor, pad_id: int = 0) -> torch.Tensor:
    """填充掩码，是一个布尔张量：真实的词元是 True，填充是 False。"""
    # 第 -1 维是最后一维，第 -2 维是倒数第二维。新插入的维度大小为 1，会广播给每个要看别人的词。
    return (ids != pad_id).unsqueeze(-2)  # [batch, length] -> [batch, 1, length]


def subsequent_mask(size: int, *, device: "torch.device | str | None" = None) -> torch.Tensor:
    """因果掩码，是一个布尔张量：第 i 行里，位置 0 到 i 是 True，后面的位置是 False。

    `device` 指定张量放在哪里，比如 "cpu" 或 "cuda"（显卡）。`*` 后面的实参必须写出名字。
    """
    # tril 只保留下三角（含对角线）。
    return torch.ones(1, size, size, dtype=torch.bool, device=device).tril()  # [1, size, size]


# 第 2 部分：注意力


def attention(
    query: torch.Tensor,  # [..., queries, d_k]
    key: torch.Tensor,  # [..., keys, d_k]
    value: torch.Tensor,  # [..., keys, d_v]
    mask: "torch.Tensor | None" = None,  # 1 或 True 表示可以看，0 或 False 表示遮住
    dropout: "nn.Module | None" = None,
) -> "tuple[torch.Tensor, torch.Tensor]":
    """按每个键与查询的匹配程度，对值加权求和。返回加权和，以及做 dropout 之前的权重。"""
    d_k = query.size(-1)
    # @ 是矩阵乘法，只乘最后两维；每个句子（以及第 3 部分的每个头）各算各的。
    # transpose(-2, -1) 交换最后两维，得到 K^T。
    scores = query @ key.transpose(-2, -1) / math.sqrt(d_k)  # [..., queries, keys]
    if mask is None:
        weights = F.softmax(scores, dim=-1)  # 沿最后一维计算，所以每个查询的权重之和是 1
        kept = weights if dropout is None else dropout(weights)
        return kept @ value, weights  # [..., queries, d_v], [..., queries, keys]

    # 下面三个 if 只检查掩码有没有传错，不参与计算，初学可以跳过。
    if mask.dtype != torch.bool and (mask < 0).any():
        raise ValueError("掩码里有负数，这是 PyTorch 的加性掩码；而这里 0 表示遮住：请传入 mask == 0")
    if mask.dim() == 3 and scores.dim() == 4 and mask.size(0) != 1:
        raise ValueError(f"形状为 {list(mask.shape)} 的掩码会错用到各个头上：请传入 mask.unsqueeze(1)")
    if mask.dim() > 1 and mask.size(-2) not in (1, query.size(-2)):
        raise ValueError(f"掩码 {list(mask.shape)} 与 {query.size(-2)} 个查询对不上：请参考 padding_mask")

    # 把被遮住的键的分数设为最低，经过 softmax，它的权重就是 0。
    hidden = mask.to(scores.device) == 0  # 要遮住的位置是 True；to() 把掩码放到分数所在的设备上
    lowest = torch.finfo(scores.dtype).min  # 这种类型能表示的最小的数（绝对值极大的负数）
    scores = scores.masked_fill(hidden, lowest)  # 在 `hidden` 为 True 的位置填上 `lowest`
    weights = F.softmax(scores, dim=-1).masked_fill(hidden, 0.0)  # 即使所有的键都被遮住，权重也是 0
    kept = weights if dropout is None else dropout(weights)
    return kept @ value, weights


# 第 3 部分：多头注意力


class MultiHeadAttention(nn.Module):
    """多头注意力：先投影，再分头，在每个头里做注意力，然后合并各头，再投影一次。

    `embed_dim` 就是 d_model，`head` 是头数，`dropout_p` 是 dropout 置 0 的比例。
    传给 `forward` 的是用来生成 Q、K、V 的词向量；在第 6 课之前，三者都是同一个 x。
    """

    def __init__(self, embed_dim: int, head: int, dropout_p: float = 0.1) -> None:
        super().__init__()
        if head < 1 or embed_dim % head != 0:
            raise ValueError(f"宽度 {embed_dim} 不能平均分成 {head} 个头")
        self.head = head
        self.d_k = embed_dim // head
        self.q_proj = nn.Linear(embed_dim, embed_dim)
        self.k_proj = nn.Linear(embed_dim, embed_dim)
        self.v_proj = nn.Linear(embed_dim, embed_dim)
        self.out_proj = nn.Linear(embed_dim, embed_dim)
        self.dropout = nn.Dropout(dropout_p)
        self.attn: "torch.Tensor | None" = None  # `forward` 把注意力权重存在这里，方便查看

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        query = self.split_heads(self.q_proj(query))  # [batch, head, queries, d_k]
        key = self.split_heads(self.k_proj(key))  # [batch, head, keys, d_k]
        value = self.split_heads(self.v_proj(value))  # [batch, head, keys, d_k]
        if mask is not None:
            mask = self.align_mask(mask, query.size(0), query.size(2), key.size(2))  # [batch, 1, queries, keys]
        context, weights = attention(query, key, value, mask, self.dropout)
        self.attn = weights.detach()  # [batch, head, queries, keys]；detach() 只留下数值，不再参与求梯度
        return self.out_proj(self.merge_heads(context))  # [batch, queries, embed_dim]

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, length, embed_dim] -> [batch, head, length, d_k]"""
        batch, length, _ = x.shape
        # 先切开每个词的向量，再把头这一维移到前面。只用一次 reshape 会把不同的词搅在一起。
        x = x.reshape(batch, length, self.head, self.d_k)  # 数字和顺序都不变，只换一个形状
        return x.transpose(1, 2)  # 交换第 1 维和第 2 维

    def merge_heads(self, x: torch.Tensor) -> torch.Tensor:
        """[batch, head, length, d_k] -> [batch, length, embed_dim]"""
        batch, _, length, _ = x.shape
        x = x.transpose(1, 2)  # [batch, length, head, d_k]
        return x.reshape(batch, length, self.head * self.d_k)

    def align_mask(self, mask: torch.Tensor, batch: int, queries: int, keys: int) -> torch.Tensor:
        """把掩码补成和分数一样的四维。否则，广播会把某个句子的掩码错用到某个头上。

        对本课程的掩码来说，这就是 `mask.unsqueeze(1)`。其余的代码处理别的形状，初学可以跳过。
        """
        received = list(mask.shape)
        if mask.dim() == 3:
            if len(mask) != batch and len(mask) == self.head and (mask == mask[0]).all():
                mask = mask[:1]  # 有些课程给每个头重复同一个掩码，比如 torch.zeros(8, 4, 4)
            mask = mask.unsqueeze(1)  # 所有的头共用
        elif mask.dim() == 2:
            if len(mask) == batch == queries and (mask != mask[0]).any():  # 它的每一行也可能代表一个句子
                is_causal = mask.diagonal().all() and not mask.triu(1).any()
                if not is_causal:
                    raise ValueError(
                        f"形状为 {received} 的掩码既可能是 [batch, keys]，也可能是 [queries, keys]。"
                        "要遮住填充，请用 padding_mask(ids)；要让所有句子共用一个掩码，请传入 mask[None]。"
                    )
            mask = mask.unsqueeze(0).unsqueeze(0)  # 所有的句子和头共用
        allowed = [(1, batch), (1, self.head), (1, queries), (keys,)]  # 每一维允许的大小
        if mask.dim() != 4 or any(size not in sizes for size, sizes in zip(mask.shape, allowed)):
            raise ValueError(
                f"掩码的形状是 {received}，但应当是 [queries, keys]、[batch, queries, keys] 或"
                f"[batch, head, queries, keys]，其中 batch={batch}，head={self.head}，queries={queries}，keys={keys}"
                "（除 keys 外都可以是 1）。要遮住填充，请用 padding_mask(ids)；每个头各用一个掩码，请传入 mask[None]。"
            )
        return mask


# 第 4 部分：前馈网络


class FeedForward(nn.Module):
    """前馈网络：把每个词的向量变宽，经过激活函数，再变回原来的宽度，即 max(0, x W1 + b1) W2 + b2。"""

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        dropout_p: float = 0.1,
        *,
        activation: "Callable" = F.relu,  # 任何从张量到张量的函数都可以
    ) -> None:
        super().__init__()
        self.linear1 = nn.Linear(d_model, d_ff)
        self.linear2 = nn.Linear(d_ff, d_model)
        self.dropout = nn.Dropout(dropout_p)
        self.activation = activation  # 没有激活函数，两个线性层就等价于一个

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.activation(self.linear1(x))  # [batch, length, d_ff]
        return self.linear2(self.dropout(hidden))  # [batch, length, d_model]


# 第 5 部分：层归一化


class LayerNorm(nn.Module):
    """层归一化：把每个词的向量调整成均值 0、方差 1，再做可学习的缩放（weight）和平移（bias）。"""

    def __init__(self, features: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))  # nn.Parameter 表示这个张量要参与训练
        self.bias = nn.Parameter(torch.zeros(features))
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # 每个词各有自己的均值。keepdim 会留下一个大小为 1 的维度，以便广播。
        mean = x.mean(dim=-1, keepdim=True)  # [batch, length, 1]
        centred = x - mean
        variance = (centred * centred).mean(dim=-1, keepdim=True)  # [batch, length, 1]
        # rsqrt 就是 1 / sqrt。
        return centred * torch.rsqrt(variance + self.eps) * self.weight + self.bias  # [batch, length, d_model]


# 第 6 部分：clones


def clones(module: nn.Module, N: int) -> nn.ModuleList:
    """复制 N 份，每份都有自己的参数。要放在 nn.ModuleList 里，训练时才找得到它们；普通列表不行。"""
    return nn.ModuleList([copy.deepcopy(module) for _ in range(N)])


# 例子和它的图


def use_multihead() -> torch.Tensor:
    """让例子里的词互相看一看，得到形状 `[2, 4, 512]`。"""
    x = use_position()
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    mha = MultiHeadAttention(embed_dim=512, head=8)
    return mha(x, x, x, mask)  # 查询、键和值都由 x 得到


def use_ff() -> torch.Tensor:
    """让做完注意力的例子再经过前馈网络，得到形状 `[2, 4, 512]`。"""
    feed_forward = FeedForward(d_model=512, d_ff=2048)
    return feed_forward(use_multihead())


def draw_masks(x: torch.Tensor) -> None:
    """画出例子里带填充的那个句子的三个掩码（填充、因果、两者合并），以及一个头在掩码下的权重。每行是一个查询，
    每列是一个键。
    """
    padding = padding_mask(torch.tensor(SOURCE_IDS))
    causal = subsequent_mask(4)
    both = padding & causal  # 两者都是 True，结果才是 True
    mha = MultiHeadAttention(512, 8)
    mha(x, x, x, both)
    grids = {
        in_figure("填充掩码（1 表示可以看）", "padding mask (1 = seen)"): padding[1].expand(4, 4),
        in_figure("因果掩码", "causal mask"): causal[0],
        in_figure("两个掩码合并", "both masks"): both[1],
        in_figure("第 0 个头的权重（未训练）", "weights of head 0 (untrained)"): mha.attn[1, 0],
    }
    figure = new_figure(12, 3.4)
    for axes, title in zip(figure.subplots(1, 4), grids):
        numbers = grids[title].float().tolist()
        axes.imshow(numbers, cmap="Blues", vmin=0, vmax=1.6)
        axes.set(title=title, xticks=range(4), yticks=range(4))
        axes.set(xlabel=in_figure("键（3 是填充）", "key (3 is padding)"), ylabel=in_figure("查询", "query"))
        for row in range(4):
            for column in range(4):
                axes.text(column, row, f"{round(numbers[row][column], 2):g}", ha="center", va="center")
    save_figure(figure, "dm02_masks.png")


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    x = use_position()
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    causal = subsequent_mask(4)
    print("第 1 部分：掩码。1 表示可以看，0 表示遮住。每一行对应一个要看别人的词。")
    show(f"填充掩码 {list(mask.shape)}", mask.int().tolist())  # int() 把 True 和 False 变成 1 和 0
    show(f"因果掩码 {list(causal.shape)}", causal.int().tolist())

    print('\n第 2 部分：注意力。向量的两个数表示 [像水果, 像电器]。“苹果”原来是 [1, 1]，做完注意力后向旁边的词靠拢，变成：')
    for word, vector in (("吃", [3.0, 0.0]), ("手机", [0.0, 3.0])):
        sentence = torch.tensor([[1.0, 1.0], vector])  # 每个向量同时充当自己的查询、键和值
        output, weights = attention(sentence, sentence, sentence)
        show(f"挨着{word} {vector}，苹果变成", output[0])

    print("用 4 个宽度为 2 的词，把同一个公式再算一遍：")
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
        show(f"词 {row}：权重 -> 输出", f"{shares} -> {mix}")

    print("不除以 sqrt(d_k) 时，10 个键里会有一个几乎独占全部权重（1000 个查询的平均）：")
    scores = torch.randn(1000, 64) @ torch.randn(10, 64).T  # 1000 个随机的查询，10 个随机的键，d_k = 64
    unscaled = F.softmax(scores, dim=-1)
    scaled = F.softmax(scores / math.sqrt(64), dim=-1)
    show("最大的权重，不缩放", unscaled.amax(dim=-1).mean())  # amax 沿某一维取最大值
    show("最大的权重，分数先除以 sqrt(64)", scaled.amax(dim=-1).mean())

    print("\n第 3 部分：多头注意力每一步的形状。")
    mha = MultiHeadAttention(512, 8)
    q = mha.split_heads(mha.q_proj(x))
    k = mha.split_heads(mha.k_proj(x))
    v = mha.split_heads(mha.v_proj(x))
    context, weights = attention(q, k, v, mask.unsqueeze(1))
    show("输入", x.shape)
    show("投影后的查询", mha.q_proj(x).shape)
    show(f"  切成 {mha.head} 个头", q.transpose(1, 2).shape)
    show("  把头移到前面", q.shape)
    show("分数和权重", weights.shape)
    show("权重 @ 值", context.shape)
    show("  把头移回去", context.transpose(1, 2).shape)
    show("  合并各头", mha.merge_heads(context).shape)
    show("多头注意力之后", use_multihead().shape)

    print("\n第 4 部分：前馈网络不改变形状。")
    show("前馈网络之后", use_ff().shape)

    print("\n第 5 部分：层归一化不改变形状，结果的均值是 0，方差是 1。")
    norm = LayerNorm(512)
    show("层归一化之后", norm(use_ff()).shape)
    small_norm = LayerNorm(4)
    show("[1, 2, 3, 4] 的层归一化", small_norm(torch.tensor([1.0, 2, 3, 4])))
    draw_masks(x)
