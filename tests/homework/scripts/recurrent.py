"""A sound script: a GRU decoder that is called once for each token."""

import torch
import torch.nn as nn

torch.manual_seed(0)
source, target, out = nn.Embedding(30, 16), nn.Embedding(40, 16), nn.Linear(16, 40)
encoder, decoder = nn.GRU(16, 16, batch_first=True), nn.GRUCell(16, 16)
optimizer = torch.optim.Adam(nn.ModuleList([source, target, out, encoder, decoder]).parameters())
for _ in range(3):
    src, tgt = torch.randint(3, 30, (8, 5)), torch.randint(3, 40, (8, 7))
    tgt = tgt * (torch.arange(7) < torch.randint(3, 8, (8, 1)))
    state, scores = encoder(source(src))[1][0], []
    for position in range(6):
        state = decoder(target(tgt[:, position]), state)
        scores.append(out(state))
    optimizer.zero_grad()
    nn.functional.cross_entropy(torch.stack(scores, 2), tgt[:, 1:], ignore_index=0).backward()
    optimizer.step()
state, token = encoder(source(src[:1]))[1][0], tgt[:1, 0]
for _ in range(5):
    state = decoder(target(token), state)
    token = out(state).argmax(-1)
