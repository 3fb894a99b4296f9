import math

import pytest
import torch
import torch.nn as nn
from hypothesis import given
from hypothesis import strategies as st

from dm09_transformer import make_model
from dm_projects.p1_text import Vocabulary, make_loader, pad_batch
from dm_projects.p2_translate import bleu, bleu_of_texts, evaluate, greedy_decode, teacher_forcing, train, translate

SENTENCES = st.lists(st.sampled_from("abcd"), max_size=9)
EXAMPLES = [([1, 4, 5, 6, 2], [1, 7, 2]), ([1, 8, 2], [1, 4, 5, 6, 7, 2]), ([1, 6, 5, 2], [1, 8, 8, 2])]


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
def test_bleu_equals_sacrebleu_on_the_same_tokens(pairs):
    theirs = pytest.importorskip("sacrebleu").metrics.BLEU(tokenize="none")
    outputs, references = zip(*pairs)
    expected = theirs.corpus_score([" ".join(a) for a in outputs], [[" ".join(b) for b in references]]).score
    assert bleu(outputs, references) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "output, expected",
    [
        ("abcdef", 100),
        ("abcd", 100 * math.exp(1 - 6 / 4)),  # too short
        ("abcdefab", 100 * (6 / 8 * 5 / 7 * 4 / 6 * 3 / 5) ** 0.25),  # a repeat matches only once
        ("abxdex", 100 * (4 / 6 * 2 / 5 * 0.5 / 4 * 0.25 / 3) ** 0.25),  # no run of 3 or 4 matches
        ("xxxxxx", 0),
        ("", 0),
    ],
)
def test_bleu_has_the_worked_values(output, expected):
    assert bleu([list(output)], [list("abcdef")]) == pytest.approx(expected)


def test_an_unknown_word_is_one_wrong_token():
    expected = 100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25
    assert bleu_of_texts(["a b c d e <unk>"], ["A b c d e f"]) == pytest.approx(expected)


def test_the_loss_depends_on_neither_padding_nor_batch_size():
    model = make_model(9, 9, 1, 8, 8, 2)
    alone, padded, uneven = (evaluate(model, teacher_forcing, make_loader(EXAMPLES, size)) for size in (1, 3, 2))
    assert padded == pytest.approx(alone, abs=1e-5) and uneven == pytest.approx(alone, abs=1e-5)


def test_greedy_decoding_writes_what_was_learnt_and_each_row_stops_at_its_own_end():
    model, batches = make_model(9, 9, 1, 16, 16, 2, dropout=0.0), make_loader(EXAMPLES, 3)
    train(model, teacher_forcing, batches, batches, 80, 1e-2)
    source, target = pad_batch(EXAMPLES)
    assert torch.equal(greedy_decode(model, source), target)


def test_an_empty_an_unknown_and_a_bare_text_each_get_one_translation_that_ends():
    vocab, model = Vocabulary([list("abcde")]), make_model(9, 9, 1, 8, 8, 2)
    model.generator.linear.bias.data[vocab.ids["a"]] = 100  # it never ends
    assert translate(model, vocab, vocab, ["", "zebra", "a b"]) == [" ".join("a" * 22)] * 3
    assert translate(model, vocab, vocab, "a b") == translate(model, vocab, vocab, ["a b"])


def linear(model, x, y):
    return model(x), y


def contradiction():
    """Validation wants the other label, so every epoch is worse than the one before."""
    return nn.Linear(1, 2), *([(torch.ones(1, 1), torch.tensor([label]))] for label in (0, 1))


def test_the_best_epoch_is_kept_and_not_the_last():
    model, batches, valid = contradiction()
    losses = [row[2] for row in train(model, linear, batches, valid, 4, 0.1)]
    assert losses[0] < losses[-1] and evaluate(model, linear, valid)[0] == losses[0]


def test_the_best_epoch_keeps_its_own_running_averages():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 2))
    batches, valid = ([(torch.tensor([[4.0], [6.0]]), torch.tensor([label, label]))] for label in (0, 1))
    losses = [row[2] for row in train(model, linear, batches, valid, 6, 0.5)]
    assert min(losses) < losses[-1] and evaluate(model, linear, valid)[0] == pytest.approx(min(losses))


def test_ctrl_c_keeps_the_best_epoch_so_far():
    (model, batches, valid), calls = contradiction(), []

    def interrupted(*batch):
        calls.append(batch)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return linear(*batch)

    history = train(model, interrupted, batches, valid, 9, 0.1)
    assert len(history) == 2 and evaluate(model, linear, valid)[0] == history[0][2]


def test_a_loss_that_is_never_finite_gets_advice():
    model, batches, valid = contradiction()
    model.bias.data[0] = math.nan
    with pytest.raises(SystemExit, match="learning rate"):
        train(model, linear, batches, valid, 2, 0.1)


def test_float_targets_are_refused():
    batches = [(torch.ones(2, 3), torch.tensor([[0.5], [1.5]]))]
    with pytest.raises(TypeError, match="class numbers"):
        train(torch.nn.Linear(3, 1), lambda model, x, y: (model(x), y), batches, batches, 1, 0.1)
