import torch
import torch.nn as nn
from hypothesis import example, given
from hypothesis import strategies as st
from reference import WIDTH, assert_same, encoder_layers, padded_ids, share_weights, vectors

from dm02_encoder_element import padding_mask
from dm05_encoder import Encoder


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.booleans())
@example([6, 1, 3, 2], False)
@example([6, 1, 3, 2], True)
def test_the_encoder_equals_torch_and_ignores_padding(lengths, norm_first):
    layer, their_layer = encoder_layers(norm_first)
    ours, theirs = Encoder(layer, 3), nn.TransformerEncoder(their_layer, 3, nn.LayerNorm(WIDTH, eps=1e-6))
    pairs, ids = share_weights(ours, theirs), padded_ids(lengths)
    x = vectors(ids)
    output = ours(x, padding_mask(ids))
    assert_same(output, theirs(x, src_key_padding_mask=ids == 0), [x], pairs)
    assert torch.allclose(output[-1:, : lengths[-1]], ours(x[-1:, : lengths[-1]]), atol=1e-9)
