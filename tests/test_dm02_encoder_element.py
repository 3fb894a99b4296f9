import pytest
import torch
import torch.nn as nn
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same, padded_ids, share_weights, vectors

from dm02_encoder_element import (
    FeedForward,
    LayerNorm,
    MultiHeadAttention,
    attention,
    clones,
    padding_mask,
    subsequent_mask,
)


def three_tokens(dtype=torch.float32):
    """Equal scores everywhere, so each output is the mean of the values that it may see."""
    query = torch.zeros(1, 3, 1, dtype=dtype, requires_grad=True)
    return query, query, torch.tensor([[[1], [2], [6]]], dtype=dtype, requires_grad=True)


def test_the_example_by_hand():
    q = torch.tensor([[1.0, 0], [0, 1], [1, 1], [0, 0]])
    k = torch.tensor([[1.0, 0], [0, 1], [0, 0], [1, 1]])
    output, _ = attention(q, k, torch.arange(1.0, 9).view(4, 2))
    assert output.flatten().tolist() == pytest.approx([4, 5, 4.3395, 5.3395, 4.5701, 5.5701, 4, 5], abs=1e-4)


@pytest.mark.parametrize("mask_type", [torch.bool, torch.uint8, torch.long, torch.float32])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_causal_mask_shows_the_past_and_the_present(dtype, mask_type):
    if dtype == torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 matrix product on the CPU")
    output, _ = attention(*three_tokens(dtype), subsequent_mask(3).to(mask_type))
    assert output.flatten().tolist() == pytest.approx([1, 1.5, 3], abs=0.02 if dtype == torch.bfloat16 else 2e-3)


def test_a_fully_hidden_row_gives_zeros_and_finite_gradients():
    query, key, value = three_tokens()
    output, weights = attention(query, key, value, torch.zeros(1, 3, 3))
    output.sum().backward()
    assert not output.detach().any() and not weights.detach().any()
    assert query.grad.isfinite().all() and value.grad.isfinite().all()


def test_an_additive_mask_is_refused():
    additive, x = nn.Transformer.generate_square_subsequent_mask(3), torch.randn(1, 3, 4)
    for attend in (attention, MultiHeadAttention(4, 2)):
        with pytest.raises(ValueError, match="additive"):
            attend(x, x, x, additive)


def test_a_batch_by_keys_mask_points_to_padding_mask():
    x = torch.randn(2, 5, 8)
    for attend in (attention, MultiHeadAttention(8, 2)):
        with pytest.raises(ValueError, match=r"\[2, 5\].*padding_mask"):
            attend(x, x, x, torch.ones(2, 5))


def test_attention_refuses_a_mask_that_would_land_on_the_heads():
    x = torch.randn(2, 2, 3, 4)
    with pytest.raises(ValueError, match="heads"):
        attention(x, x, x, torch.ones(2, 3, 3))
    assert attention(x, x, x, subsequent_mask(3))[1][..., 0, 1:].sum() == 0


@pytest.mark.parametrize("shape", [(4,), (3, 4, 4), (2, 4, 3), (2, 4, 1), (2, 3, 4, 4), (8, 8, 4, 4), (1, 1, 1, 4, 4)])
def test_any_other_mask_shape_is_named(shape):
    x = torch.randn(2, 4, 16)
    with pytest.raises(ValueError, match="expected") as error:
        MultiHeadAttention(16, 8)(x, x, x, torch.ones(shape))
    assert str(list(shape)) in str(error.value)


@pytest.mark.parametrize("batch", [2, 8])
def test_each_sentence_equals_itself_alone(batch):
    lengths = list(range(batch, 0, -1))
    ids, mha = padded_ids(lengths), MultiHeadAttention(16, 8, 0.0).double()
    x = vectors(ids)
    together = mha(x, x, x, padding_mask(ids))
    for row, length in enumerate(lengths):
        alone = x[row : row + 1, :length]
        assert torch.allclose(together[row, :length], mha(alone, alone, alone)[0], atol=1e-12)


@given(st.data(), st.integers(1, 4), st.booleans(), st.integers(1, 5), st.integers(1, 5))
def test_every_mask_shape_equals_torch(data, heads, batch_is_heads, queries, keys):
    torch.manual_seed(data.draw(st.integers(0, 999)))
    batch = heads if batch_is_heads else data.draw(st.integers(1, 4))
    rows = data.draw(st.sampled_from([1, queries]))
    # The leading axes as given, and the [batch, head] axes that they mean.
    readings = [((1,), (1, 1)), ((batch,), (batch, 1))]
    readings += [(axes, axes) for axes in ((batch, heads), (batch, 1), (1, heads))]
    if rows != batch:
        readings.append(((), (1, 1)))
    given_axes, meant = data.draw(st.sampled_from(readings))
    mask = torch.rand(*given_axes, rows, keys) < 0.6
    mask[..., 0] = True  # torch has no defined answer for a fully hidden row
    full = mask.view(*meant, rows, keys).expand(batch, heads, queries, keys)

    width = 3 * heads
    ours, theirs = MultiHeadAttention(width, heads, 0.0), nn.MultiheadAttention(width, heads, batch_first=True)
    pairs = share_weights(ours, theirs)
    inputs = [vectors(torch.empty(batch, length), width) for length in (queries, keys, keys)]
    expected, weights = theirs(*inputs, attn_mask=~full.flatten(0, 1))
    assert_same(ours(*inputs, mask), expected, inputs, pairs)
    assert torch.allclose(ours.attn.mean(1), weights, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.bool, torch.long, torch.float32])
def test_a_square_mask_that_could_be_the_padding_is_refused_unless_both_readings_agree_or_it_is_causal(dtype):
    mha, x = MultiHeadAttention(16, 8).eval(), torch.randn(4, 4, 16)
    with pytest.raises(ValueError, match="could be .* padding_mask"):
        mha(x, x, x, (padded_ids([4, 3, 4, 2]) != 0).to(dtype))
    for clear in (torch.tensor([[1, 1, 1, 0]] * 4), subsequent_mask(4)[0]):
        assert torch.equal(mha(x, x, x, clear.to(dtype)), mha(x, x, x, clear[None]))


def test_a_mask_for_each_head_needs_four_axes_so_that_a_batch_of_eight_cannot_change_its_meaning():
    mha, x, mask = MultiHeadAttention(16, 8), torch.randn(2, 4, 16), torch.rand(8, 4, 4) < 0.5
    with pytest.raises(ValueError, match=r"Per head, pass mask\[None\]"):
        mha(x, x, x, mask)
    mha(x, x, x, mask[None])
    assert torch.equal(mha.attn[1] > 0, mask)


def test_the_courses_all_zero_mask_per_head_runs():
    mha, x = MultiHeadAttention(16, 8), torch.randn(2, 4, 16)
    assert torch.equal(mha(x, x, x, torch.zeros(8, 4, 4)), mha.out_proj.bias.expand(2, 4, 16))


def test_stored_weights_are_detached_and_taken_before_dropout():
    mha, x = MultiHeadAttention(16, 4, 0.5), torch.randn(2, 5, 16)
    assert not torch.equal(mha(x, x, x), mha(x, x, x))
    assert not mha.attn.requires_grad and torch.allclose(mha.attn.sum(-1), torch.ones(2, 4, 5))


def test_a_width_that_heads_do_not_divide_names_both():
    with pytest.raises(ValueError, match="300.* 8 "):
        MultiHeadAttention(300, 8)


def test_masks_have_the_promised_shapes_on_any_device():
    ids = torch.tensor([[4, 9, 9]])
    assert padding_mask(ids, pad_id=9).tolist() == [[[True, False, False]]]
    ids, x = ids.to("meta"), torch.empty(1, 3, 8, device="meta")
    if torch.__version__ < "2.0":
        pytest.skip("this torch's meta device lacks these operations")
    mha = MultiHeadAttention(8, 2).to("meta")
    for mask in (subsequent_mask(3), padding_mask(ids) & subsequent_mask(3, device=ids.device)):
        assert mask.dtype == torch.bool and mask.shape == (1, 3, 3)
        assert mha(x, x, x, mask).device.type == "meta"


def test_layer_norm_divides_by_n():
    assert LayerNorm(4)(torch.tensor([1.0, 2, 3, 4]))[-1].item() == pytest.approx(1.3416, abs=1e-4)


def test_layer_norm_of_a_constant_row_is_zero_with_finite_gradients():
    x = torch.full((4,), 5.0, requires_grad=True)
    output = LayerNorm(4)(x)
    output.backward(torch.arange(4.0))
    assert not output.detach().any() and x.grad.isfinite().all()


def test_layer_norm_equals_torch():
    ours, theirs, x = LayerNorm(16), nn.LayerNorm(16, eps=1e-6), vectors(torch.empty(2, 3))
    pairs = share_weights(ours, theirs)
    assert_same(ours(x), theirs(x), [x], pairs)


def test_feed_forward_uses_the_activation_given():
    ff, x = FeedForward(4, 8, 0.0, activation=F.gelu), torch.randn(2, 3, 4)
    assert torch.equal(ff(x), ff.linear2(F.gelu(ff.linear1(x))))


def test_clones_have_equal_but_separate_weights():
    copies = clones(nn.Linear(2, 2), 3)
    assert torch.equal(copies[0].weight, copies[2].weight) and len(list(copies.parameters())) == 6
