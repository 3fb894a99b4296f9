import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dm01_input import Embedding, Embeddings, PositionalEncoding, PositionEncoding


def test_an_embedding_is_its_row_times_root_width():
    embedding = Embedding(10, 16)
    assert torch.equal(embedding(torch.tensor([[3]]))[0, 0], embedding.embed.weight[3] * 4)


def test_words_start_at_the_size_of_positions():
    assert Embedding(1000, 512)(torch.arange(1000)).std().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("bad", [1000, 1234, -1])
def test_an_id_outside_the_vocabulary_is_named(bad):
    with pytest.raises(IndexError, match=f"id {bad} .* 1000"):
        Embedding(1000, 8)(torch.tensor([[5, bad]]))


def test_float_ids_are_named():
    with pytest.raises(TypeError, match="float32"):
        Embedding(10, 8)(torch.ones(1, 2))


@given(st.integers(1, 33), st.integers(0, 99))
def test_positions_follow_the_papers_formula(width, position):
    expected = [(math.cos if i % 2 else math.sin)(position / 10000 ** (i // 2 * 2 / width)) for i in range(width)]
    found = PositionEncoding(width, 0.0, 100)(torch.zeros(2, 100, width))[1, position]
    assert found.tolist() == pytest.approx(expected, abs=2e-5)


def test_an_odd_width_has_the_known_values():
    assert PositionEncoding(5).pe[0, 1].tolist() == pytest.approx([0.8415, 0.5403, 0.0251, 0.9997, 0.0006], abs=1e-4)


def test_a_sentence_longer_than_the_table_names_both_lengths():
    positions = PositionEncoding(4, max_len=60)
    assert positions(torch.zeros(1, 60, 4)).shape == (1, 60, 4)
    with pytest.raises(ValueError, match="61.*60"):
        positions(torch.zeros(1, 61, 4))


def test_the_table_is_saved_but_not_trained():
    positions = PositionEncoding(4)
    assert list(positions.state_dict()) == ["pe"] and not list(positions.parameters())


def test_the_other_spellings_are_the_same_classes():
    assert Embeddings is Embedding and PositionalEncoding is PositionEncoding
