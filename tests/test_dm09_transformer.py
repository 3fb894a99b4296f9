import copy

import pytest
import torch
import torch.nn as nn
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from reference import FF, SETTINGS, WIDTH, assert_same, decoder_masks, padded_ids, share_weights

from dm02_encoder_element import subsequent_mask
from dm09_transformer import make_model


def small_model_and_batch(**options):
    source, target = padded_ids([4, 2]), padded_ids([3, 5])
    return make_model(20, 20, 2, WIDTH, FF, 4, **options), (source, target, *decoder_masks(source, target)[0])


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=4),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
@example([(5, 2), (3, 4)], 2, False)
@example([(5, 2), (3, 4)], 2, True)
def test_the_whole_model_equals_nn_transformer(lengths, heads, norm_first):
    ours = make_model(20, 25, 2, WIDTH, FF, heads, 0.0, norm_first=norm_first)
    theirs = nn.Transformer(WIDTH, heads, 2, 2, norm_first=norm_first, **SETTINGS)
    pairs = share_weights(ours, theirs)
    source, target = (padded_ids(side) for side in zip(*lengths))
    masks, their_masks = decoder_masks(source, target)
    hidden = theirs(
        ours.source_embed(source), ours.target_embed(target), src_key_padding_mask=source == 0, **their_masks
    )
    ends = [p for part in (ours.source_embed, ours.target_embed, ours.generator) for p in part.parameters()]
    assert_same(ours(source, target, *masks), ours.generator.linear(hidden).log_softmax(-1), ends, pairs)


def test_the_default_model_has_the_known_size_and_distinct_layers():
    model = make_model()
    assert sum(p.numel() for p in model.parameters()) == 45_677_544
    first, second = model.decoder.layers[:2]
    assert not torch.equal(first.self_attn.q_proj.weight, second.self_attn.q_proj.weight)
    assert model.source_embed[0](torch.arange(1000)).std().item() == pytest.approx(1, abs=0.02)


def test_a_model_can_be_copied_after_a_forward_pass():
    model, batch = small_model_and_batch(dropout=0.0)
    output = model(*batch)
    assert torch.equal(copy.deepcopy(model)(*batch), output)


def test_the_dropout_argument_reaches_every_dropout():
    model, batch = small_model_and_batch(dropout=0)
    assert model.training and torch.equal(model(*batch), model(*batch))
    model, _ = small_model_and_batch(dropout=0.3)
    assert {m.p for m in model.modules() if isinstance(m, nn.Dropout)} == {0.3}


@pytest.mark.skipif(torch.__version__ < "2.4", reason="needs a recent torch.compile")
def test_the_model_compiles_as_one_graph():
    model, batch = small_model_and_batch(dropout=0.0)
    assert torch.allclose(torch.compile(model, fullgraph=True, backend="eager")(*batch), model(*batch))


def test_a_small_model_learns_to_copy_unseen_sequences():
    sequences = torch.randint(2, 12, (20000, 6)).unique(dim=0)
    sequences = sequences[torch.randperm(len(sequences))]
    unseen, batches = sequences[:200], sequences[200:].split(64)[:300]
    model = make_model(12, 12, N=1, d_model=32, d_ff=64, head=4, dropout=0.0)
    optimiser = torch.optim.Adam(model.parameters())
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = 6e-3 * min((step + 1) / 30, 1 - step / len(batches))
        output = model(batch, F.pad(batch[:, :-1], (1, 0), value=1), None, subsequent_mask(6))
        optimiser.zero_grad()
        F.nll_loss(output.transpose(1, 2), batch).backward()
        optimiser.step()
    written = torch.ones(200, 1, dtype=torch.long)
    for length in range(1, 7):
        following = model(unseen, written, None, subsequent_mask(length))[:, -1:].argmax(-1)
        written = torch.cat([written, following], dim=1)
    assert (written[:, 1:] == unseen).all(1).float().mean() >= 0.98
