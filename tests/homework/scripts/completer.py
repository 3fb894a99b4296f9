"""A sound script: a GPT with a cache is trained on padded sentences, and then completes a prompt."""

import torch
import torch.nn as nn
import torch.nn.functional as F

PAD, START, END, VOCAB = 0, 1, 2, 60
torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.drop = nn.Linear(16, 48), nn.Dropout(0.1)

    def forward(self, x, cache, real):
        q, k, v = self.qkv(x).chunk(3, -1)
        if cache is not None:
            cache.append((k, v))
            k, v = (torch.cat(parts, 1) for parts in zip(*cache))
        mask = torch.ones(q.size(1), k.size(1), dtype=torch.bool).tril(k.size(1) - q.size(1))
        if real is not None:
            mask = mask & (real[:, None] | ~real[..., None])
        return x + self.drop(F.scaled_dot_product_attention(q, k, v, mask))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(VOCAB, 16), nn.Embedding(32, 16)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.out = nn.Linear(16, VOCAB)

    def hidden(self, ids, caches=(None, None), start=0, real=None):
        positions = torch.arange(ids.size(1)) + start if real is None else (real.cumsum(1) - 1).clamp(min=0)
        x = self.words(ids) + self.places(positions)
        for block, cache in zip(self.blocks, caches):
            x = block(x, cache, real)
        return x

    def forward(self, ids, **options):
        return self.out(self.hidden(ids, **options))


def complete(model):
    ids = torch.tensor([[START, 7, 23]])
    caches, start = ([], []), 0
    for _ in range(6):
        scores = model(ids)
        last = scores[:, -1]
        token = last.argmax(-1, keepdim=True)
        ids = torch.cat([ids, token], 1)
    return ids, caches, start


def sentences():
    rows = [[START, *torch.randint(3, VOCAB, (length,)).tolist(), END] for length in (3, 5, 5, 7, 8, 11)]
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for _step in range(3):
    batch = sentences()
    loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten(), ignore_index=PAD)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
print(complete(model))
