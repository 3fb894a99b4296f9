import math

import torch

from dm08_output import Generator, use_generator


def test_the_generator_gives_log_probabilities_over_the_vocabulary():
    generator, x = Generator(8, 30), torch.randn(2, 3, 8)
    scores = generator.linear(x).exp()
    assert torch.allclose(generator(x).exp(), scores / scores.sum(-1, keepdim=True), atol=1e-6)


def test_the_untrained_loss_is_a_little_above_an_even_guess():
    assert math.log(1000) < -use_generator().mean() < math.log(1000) + 0.5
