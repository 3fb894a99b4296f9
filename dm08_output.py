"""Lesson 8: from the decoder's vectors to a probability for every word.

A linear layer gives each word of the vocabulary a score, and softmax turns the scores into
probabilities. We return their logarithms, which keep very small probabilities apart from 0.

    log_probabilities = log(softmax(x W + b))
    loss = -log_probabilities[right word]

Train on this output with `nn.NLLLoss`. `nn.CrossEntropyLoss` takes the log-softmax itself, so never
give it plain probabilities: the model would hardly learn.

Guessing evenly among 1000 words costs ln 1000 = 6.91. An untrained model guesses unevenly for no
reason, which costs a little more. If your first loss is far from that, look for a bug.

Paper: section 3.4.

Try:
- Use a vocabulary of 30000. Predict the untrained loss before you run it.
- Multiply the decoder's output by 10. What happens to the top probability, and to the loss?
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import show
from dm07_decoder import use_decoder


class Generator(nn.Module):
    """Score every word of the vocabulary, and return log-probabilities."""

    def __init__(self, d_model: int, vocab_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(d_model, vocab_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.log_softmax(self.linear(x), dim=-1)  # [batch, length, vocab_size]


def use_generator() -> torch.Tensor:
    """Take the example all the way to log-probabilities: [2, 4, 1000]."""
    return Generator(d_model=512, vocab_size=1000)(use_decoder())


if __name__ == "__main__":
    torch.manual_seed(0)
    show("decoder output", use_decoder().shape)
    log_probabilities = use_generator()
    show("log-probabilities", log_probabilities.shape)

    print("\nAt each of a sentence's 4 positions, 1000 probabilities:")
    probabilities = log_probabilities[0].exp()
    show("their sum", probabilities.sum(-1))
    show("the likeliest word", probabilities.argmax(-1).tolist())
    show("its probability", probabilities.amax(-1))

    print("\nThe loss before training, averaged over every possible label:")
    show("this model", -log_probabilities.mean())
    show("an even guess: ln 1000", round(math.log(1000), 4))
