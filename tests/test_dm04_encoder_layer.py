import pytest
import torch
from reference import assert_same, encoder_layers, padded_ids, share_weights, vectors

from dm02_encoder_element import padding_mask, subsequent_mask


@pytest.mark.parametrize("norm_first", [False, True])
def test_an_encoder_layer_equals_torch(norm_first):
    ours, theirs = encoder_layers(norm_first)
    pairs, ids = share_weights(ours, theirs), padded_ids([5, 2, 3, 1])
    x, causal = vectors(ids), subsequent_mask(5)
    assert_same(ours(x, padding_mask(ids)), theirs(x, None, ids == 0), [x], pairs)
    assert_same(ours(x, padding_mask(ids) & causal), theirs(x, ~causal[0], ids == 0), [x], pairs)


def test_shuffling_the_words_only_shuffles_the_output():
    layer, x, order = encoder_layers(False)[0].double(), vectors(torch.empty(2, 6)), torch.randperm(6)
    assert torch.allclose(layer(x[:, order]), layer(x)[:, order], atol=1e-12)
