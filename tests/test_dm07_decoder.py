import pytest
import torch
import torch.nn as nn
from hypothesis import given
from hypothesis import strategies as st
from reference import WIDTH, assert_same, decoder_layers, decoder_masks, padded_ids, share_weights, vectors

from dm02_encoder_element import subsequent_mask
from dm07_decoder import Decoder


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_decoder_equals_torch(norm_first):
    layer, their_layer = decoder_layers(norm_first)
    ours, theirs = Decoder(layer, 3), nn.TransformerDecoder(their_layer, 3, nn.LayerNorm(WIDTH, eps=1e-6))
    pairs = share_weights(ours, theirs)
    source, target = padded_ids([4, 6, 1]), padded_ids([5, 2, 3])
    masks, their_masks = decoder_masks(source, target)
    inputs = [vectors(target), vectors(source)]
    assert_same(ours(*inputs, *masks), theirs(*inputs, **their_masks), inputs, pairs)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_a_later_token_leaves_earlier_outputs_alone(batch, earlier, later, norm_first):
    decoder, mask = Decoder(decoder_layers(norm_first)[0], 2), subsequent_mask(earlier + later)
    x, memory = torch.randn(batch, earlier + later, WIDTH), torch.randn(batch, 3, WIDTH)
    changed = torch.cat([x[:, :earlier], torch.randn(batch, later, WIDTH)], dim=1)
    before, after = decoder(x, memory, None, mask), decoder(changed, memory, None, mask)
    assert torch.equal(before[:, :earlier], after[:, :earlier])
    assert not torch.allclose(before[:, earlier], after[:, earlier])
