"""Lesson 8: from the decoder's vectors to a probability for every word.

A linear layer gives each word of the vocabulary a score, and softmax turns the scores into
probabilities. We return their natural logarithms (log, or ln), as a very small probability would be rounded to 0.

The LOSS is the model's error as one number, which training tries to lower. It is 0 if the right word has
probability 1, and it grows as that probability falls. This loss is called the CROSS-ENTROPY.

    log_probabilities = log(softmax(x W + b))
    loss = -log_probabilities[right word]

In PyTorch, `nn.NLLLoss` computes this loss from log-probabilities.
`nn.CrossEntropyLoss` computes the softmax and the log itself, so give it the scores, never probabilities.

Guessing evenly among 1000 words gives a loss of -ln(1 / 1000) = ln 1000 = 6.91. An untrained model prefers some
words for no reason, so its loss is a little higher. If your first loss is far from that, look for a bug.

Paper: section 3.4.

Try:
- In `use_generator`, use a vocabulary of 30000. Predict the untrained loss before you run it.
- In `use_generator`, multiply the decoder's output by 10. What happens to the top probability, and to the loss?
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import show
from dm07_decoder import *  # passes all the earlier lessons' names on to the next one
from dm07_decoder import use_decoder


class Generator(nn.Module):
    """Score every word of the vocabulary, and return log-probabilities."""

    def __init__(self, d_model: int, vocab_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(d_model, vocab_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.linear(x)  # [batch, length, vocab_size]
        return F.log_softmax(scores, dim=-1)  # [batch, length, vocab_size]


def use_generator() -> torch.Tensor:
    """Take the example all the way to log-probabilities: [2, 4, 1000]."""
    generator = Generator(d_model=512, vocab_size=1000)
    return generator(use_decoder())


if __name__ == "__main__":
    torch.manual_seed(0)
    print("Shapes:")
    show("decoder output", use_decoder().shape)
    log_probabilities = use_generator()
    show("log-probabilities", log_probabilities.shape)

    print("\nAt each of a sentence's 4 positions, 1000 probabilities for the next word:")
    probabilities = log_probabilities[0].exp()  # [4, 1000]: exp undoes the logarithm
    show("their sum", probabilities.sum(dim=-1))
    show("id of the likeliest word", probabilities.argmax(dim=-1).tolist())  # argmax says where the largest is
    show("its probability", probabilities.amax(dim=-1))

    print("\nThe loss before training is close to that of an even guess:")
    show("loss if word 57 should come first", -log_probabilities[0, 0, 57])
    # One word's loss is a matter of luck, so we let every word be the right one in turn, and average the losses.
    show("loss of this model", -log_probabilities.mean())
    vocab_size = log_probabilities.size(-1)
    show(f"loss of an even guess: ln {vocab_size}", round(math.log(vocab_size), 4))
