# ruff: noqa
"""A GPT with a class for one head, sizes in globals, a vocabulary that needs a missing file, and a GPU."""

import torch
import torch.nn as nn
import torch.nn.functional as F

n_embd, window = 96, 32
block_size = 32
dropout = 0.2
device = "cuda"
vocab_size = len(set(open("poems.txt").read()))


class Looker(nn.Module):
    def __init__(self, head_size):
        super().__init__()
        self.ask, self.offer, self.give = (nn.Linear(n_embd, head_size, bias=False) for _ in range(3))
        self.register_buffer("past", torch.ones(block_size, block_size).tril())
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        n = x.size(1)
        q, k = self.ask(x), self.offer(x)
        fit = q @ k.transpose(1, 2) / k.size(-1) ** 0.5
        fit = fit.masked_fill(self.past[:n, :n] == 0, float("-inf"))
        return self.drop(F.softmax(fit, dim=-1)) @ self.give(x)


class Lookers(nn.Module):
    def __init__(self, num_heads, head_size):
        super().__init__()
        self.heads = nn.ModuleList(Looker(head_size) for _ in range(num_heads))
        self.mix = nn.Linear(num_heads * head_size, n_embd)

    def forward(self, x):
        return self.mix(torch.cat([head(x) for head in self.heads], dim=-1))


class Thinker(nn.Module):
    def __init__(self, n_embd):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(n_embd, 4 * n_embd), nn.GELU(), nn.Linear(4 * n_embd, n_embd))

    def forward(self, x):
        return self.net(x)


class Storey(nn.Module):
    def __init__(self, n_embd, n_head):
        super().__init__()
        self.look, self.think = Lookers(n_head, n_embd // n_head), Thinker(n_embd)
        self.ln1, self.ln2 = nn.LayerNorm(n_embd), nn.LayerNorm(n_embd)

    def forward(self, x):
        x = x + self.look(self.ln1(x))
        return x + self.think(self.ln2(x))


class Poet(nn.Module):
    def __init__(self, n_layer=4):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, n_embd), nn.Embedding(block_size, n_embd)
        self.storeys = nn.Sequential(*[Storey(n_embd, 3) for _ in range(n_layer)])
        self.last, self.scores = nn.LayerNorm(n_embd), nn.Linear(n_embd, vocab_size)

    def forward(self, idx, targets=None):
        x = self.words(idx.cuda()) + self.places(torch.arange(idx.size(1), device=device))
        x = self.last(self.storeys(x))
        if targets is None:
            return self.scores(x[:, -1:]), None
        logits = self.scores(x).flatten(0, 1)
        return logits, F.cross_entropy(logits, targets.flatten())

    def generate(self, idx, max_new_tokens):
        for _ in range(max_new_tokens):
            idx = torch.cat([idx, self(idx)[0][:, -1:].argmax(-1)], dim=1)
        return idx
