# ruff: noqa
"""In the manner of the course: star imports, Variable, demos at the top level."""

import copy
import math

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.autograd import Variable


class Embeddings(nn.Module):
    def __init__(self, d_model, vocab):
        super(Embeddings, self).__init__()
        self.d_model = d_model  # 词向量的维度
        self.lut = nn.Embedding(vocab, d_model)

    def forward(self, x):
        return math.sqrt(self.d_model) * self.lut(x)


class PositionalEncoding(nn.Module):
    def __init__(self, d_model, dropout, max_len=60):
        super(PositionalEncoding, self).__init__()
        self.dropout = nn.Dropout(p=dropout)
        table = torch.zeros(max_len, d_model)
        steps = torch.exp(torch.arange(0, d_model, 2) * -(math.log(10000.0) / d_model))
        angles = torch.arange(0, max_len).unsqueeze(1) * steps
        table[:, 0::2], table[:, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("pe", table.unsqueeze(0))

    def forward(self, x):
        return self.dropout(x + Variable(self.pe[:, : x.size(1)], requires_grad=False))


d_model = 512
x = Variable(torch.LongTensor([[100, 2, 421, 508], [491, 998, 1, 221]]))
pe_result = PositionalEncoding(d_model, 0.1)(Embeddings(d_model, 1000)(x))
print("位置编码的结果", pe_result.shape)
