import pytest
from reference import WIDTH, assert_same, attn, decoder_layers, decoder_masks, padded_ids, share_weights, vectors

import dm06_decoder_layer
from dm02_encoder_element import FeedForward
from dm06_decoder_layer import DecoderLayer


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_decoder_layer_equals_torch_on_unequal_lengths(norm_first):
    ours, theirs = decoder_layers(norm_first)
    pairs = share_weights(ours, theirs)
    source, target = padded_ids([5, 2, 3, 1]), padded_ids([2, 7, 1, 4])
    masks, their_masks = decoder_masks(source, target)
    inputs = [vectors(target), vectors(source)]
    assert_same(ours(*inputs, *masks), theirs(*inputs, **their_masks), inputs, pairs)


def test_one_attention_given_twice_is_shared_and_the_lesson_says_so():
    shared = attn()
    layer = DecoderLayer(WIDTH, shared, shared, FeedForward(WIDTH, 8))
    assert layer.self_attn.q_proj.weight is layer.src_attn.q_proj.weight
    assert "share one set of parameters" in dm06_decoder_layer.__doc__
