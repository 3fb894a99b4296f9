# ruff: noqa
"""Parameter names in pinyin that hint at nothing, in orders of their own; heads folded into the batch."""

import copy

import torch
import torch.nn as nn


class Embedding(nn.Module):
    def __init__(self, weidu, cibiao):
        super().__init__()
        self.biao = nn.Parameter(torch.randn(cibiao, weidu) / weidu**0.5)

    def forward(self, juzi):
        return self.biao[juzi] * self.biao.shape[1] ** 0.5


def attention(cha, jian, zhi, zhe=None):
    fen = torch.bmm(cha, jian.transpose(1, 2)) / cha.size(2) ** 0.5
    quan = (fen - fen.amax(2, keepdim=True)).exp()
    if zhe is not None:
        quan = quan * zhe
    quan = quan / quan.sum(2, keepdim=True).clamp(min=1e-30)
    return quan, torch.bmm(quan, zhi)


class MultiHeadAttention(nn.Module):
    def __init__(self, tou, weidu):
        super().__init__()
        self.tou = tou
        self.ceng = nn.ModuleDict({name: nn.Linear(weidu, weidu) for name in "qkvo"})

    def forward(self, cha, jian, zhi, zhe=None):
        q, k, v = (torch.cat(self.ceng[n](x).chunk(self.tou, 2), 0) for n, x in zip("qkv", (cha, jian, zhi)))
        _, jieguo = attention(q, k, v, None if zhe is None else zhe.repeat(self.tou, 1, 1))
        return self.ceng["o"](torch.cat(jieguo.chunk(self.tou, 0), 2))


class FeedForward(nn.Module):
    def __init__(self, zhongjian, weidu):
        super().__init__()
        self.yi, self.er = nn.Conv1d(weidu, zhongjian, 1), nn.Conv1d(zhongjian, weidu, 1)

    def forward(self, shuru):
        return self.er(self.yi(shuru.transpose(1, 2)).relu()).transpose(1, 2)


class SublayerConnection(nn.Module):
    def __init__(self, weidu, diu):
        super().__init__()
        self.gui, self.diu = nn.LayerNorm(weidu), nn.Dropout(diu)

    def forward(self, shuru, ziceng):
        return shuru + self.diu(self.gui(ziceng(shuru)))


class DecoderLayer(nn.Module):
    def __init__(self, weidu, zi, jiao, qian):
        super().__init__()
        self.zi, self.jiao, self.qian = copy.deepcopy(zi), copy.deepcopy(jiao), qian
        self.a, self.b, self.c = (SublayerConnection(weidu, 0.1) for _ in range(3))

    def forward(self, shuru, bianma, mask1, mask2):
        shuru = self.a(shuru, lambda t: self.zi(t, t, t, mask1))
        return self.c(self.b(shuru, lambda t: self.jiao(t, bianma, bianma, mask2)), self.qian)
