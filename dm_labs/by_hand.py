"""The bridge from the lessons to the labs: a whole training loop, short enough to copy.

The task is to reverse a sequence: [5, 9, 4] becomes [4, 9, 5]. Run `python -m dm_labs.by_hand`.

    the encoder reads      5        9  4  <end>
    the decoder reads      <start>  4  9  5
    and must predict       4        9  5  <end>

Try:
- Drop `& subsequent_mask(...)` in `train`. The loss falls faster; what happens to the answers?
- Sort the numbers instead of reversing them.
"""

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model

PAD, START, END = 0, 1, 2
VOCAB, LONGEST = 20, 8  # the numbers are 3 to 19


def make_batch(size: int) -> "tuple[torch.Tensor, torch.Tensor]":
    """New random sequences and their reversals, padded to equal lengths."""
    sequences = [torch.randint(3, VOCAB, (int(n),)).tolist() for n in torch.randint(4, LONGEST + 1, (size,))]
    sources = [torch.tensor(numbers + [END]) for numbers in sequences]
    targets = [torch.tensor([START] + numbers[::-1] + [END]) for numbers in sequences]
    pad = nn.utils.rnn.pad_sequence
    return pad(sources, batch_first=True, padding_value=PAD), pad(targets, batch_first=True, padding_value=PAD)


def train(model: EncoderDecoder, steps: int) -> None:
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3, betas=(0.9, 0.98))
    # Warm up for 50 steps, then slow down to 0.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1 - step / steps))
    model.train()
    for step in range(1, steps + 1):
        source, target = make_batch(48)
        reads, predicts = target[:, :-1], target[:, 1:]  # the target, shifted right
        target_mask = padding_mask(reads) & subsequent_mask(reads.size(1))
        log_probabilities = model(source, reads, padding_mask(source), target_mask)  # [batch, length, VOCAB]
        loss = F.nll_loss(log_probabilities.flatten(0, 1), predicts.flatten(), ignore_index=PAD)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step == 1 or step % 100 == 0:
            print(f"step {step:>3}   loss {loss.item():.4f}")


@torch.no_grad()
def greedy_decode(model: EncoderDecoder, source: torch.Tensor, max_length: int) -> torch.Tensor:
    """With no answer to read, the decoder reads what it has written, and adds the likeliest token."""
    model.eval()
    source_mask = padding_mask(source)
    encoder_output = model.encode(source, source_mask)
    written = torch.full((len(source), 1), START)
    for _ in range(max_length):
        hidden = model.decode(written, encoder_output, source_mask, subsequent_mask(written.size(1)))
        token = model.generator(hidden[:, -1]).argmax(dim=-1)  # [batch]
        token[(written == END).any(dim=1)] = PAD  # each sequence stops at its own end
        written = torch.cat([written, token.unsqueeze(1)], dim=1)
    return written


if __name__ == "__main__":
    torch.manual_seed(0)
    model = make_model(VOCAB, VOCAB, N=2, d_model=48, d_ff=96, head=4, dropout=0.0, norm_first=True)
    train(model, steps=600)

    source, target = make_batch(500)
    written = greedy_decode(model, source, LONGEST + 1)
    print()
    for question, answer in zip(source[:3], written):
        print(f"{question[question > END].tolist()} -> {answer[answer > END].tolist()}")
    print(f"exactly right on 500 new sequences: {(written == target).all(dim=1).float().mean():.1%}")
