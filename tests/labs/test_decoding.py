import functools
import itertools

import pytest
import torch
from lab_helpers import untrained

from dm_labs.inference.decoding import beam_search, greedy
from dm_labs.inference.sampling import draw
from dm_labs.models.attention import Attention
from dm_labs.settings.options import RunOptions
from dm_labs.tokenization.tokens import END, START, Vocabulary

CPU, MARKERS = torch.device("cpu"), Vocabulary.markers


class Table:
    """A stepper whose next-token probabilities are a seeded function of the sentence and its tokens so far."""

    def __init__(self, sentences):
        self.rows, self.sizes = torch.tensor(sentences), []

    @staticmethod
    def scores(sentence, ids):
        rng = torch.Generator().manual_seed(hash((sentence, *ids)) % 2**31)
        return torch.cat([torch.full((3,), -1e9), torch.randn(3, generator=rng).log_softmax(0)])

    def __call__(self, ids):
        self.sizes.append(len(ids))
        return torch.stack([self.scores(*pair) for pair in zip(self.rows.tolist(), ids.tolist())])

    def select(self, rows, same_sources=False):
        assert not same_sources or torch.equal(self.rows, self.rows[rows])
        self.rows = self.rows[rows]


def test_each_sentence_stops_at_its_own_end_and_leaves_the_batch():
    table = Table(range(12))
    results = greedy(table, MARKERS, [30] * 12, CPU)
    for sentence, ids in enumerate(results):
        chosen = [int(Table.scores(sentence, [START, *ids[:n]]).argmax()) for n in range(len(ids) + 1)]
        assert chosen == [*ids, END]
    assert len(set(map(len, results))) > 2 and sum(table.sizes) == sum(len(ids) + 1 for ids in results)


def test_beam_one_equals_greedy():
    limits = [1 + i % 5 for i in range(30)]
    assert beam_search(Table(range(30)), MARKERS, limits, CPU, 1) == greedy(Table(range(30)), MARKERS, limits, CPU)


@pytest.mark.parametrize("penalty", [0, 1, 2])
def test_a_wide_beam_finds_the_best_of_all_sequences(penalty):
    def score(sentence, ids):
        ids = [*ids, END][:3]
        return sum(Table.scores(sentence, [START, *ids[:n]])[ids[n]] for n in range(len(ids))) / len(ids) ** penalty

    every = [list(ids) for length in range(4) for ids in itertools.product([4, 5], repeat=length)]
    best = [max(every, key=lambda ids: score(sentence, ids)) for sentence in range(8)]
    assert beam_search(Table(range(8)), MARKERS, [3] * 8, CPU, 20, penalty) == best


def test_unlikely_early_endings_do_not_end_the_search_for_a_likely_long_one():
    class Sure(Table):
        @staticmethod
        def scores(sentence, ids):
            chances = [0.02, 0.97, 0.01] if len(ids) <= 8 else [0.97, 0.02, 0.01]  # the end, token 4, token 5
            return torch.tensor([0, 0, 0, *chances]).log()

    assert beam_search(Sure([0]), MARKERS, [20], CPU, 3) == [[4] * 8]


@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rotary", "none"])
@pytest.mark.parametrize("lab", ["translate", "generate"])
def test_cached_logits_equal_a_full_pass(lab, positions):
    task, ids = untrained(lab, layers=2, positions=positions)[0], torch.randint(4, 20, (3, 10))
    sources = [[[5, 6, 3], [7, 3], [8, 9, 4, 3]]] if lab == "translate" else []
    full = [task.stepper(*sources)(ids[:, :length]) for length in (5, 6, 7, 8, 10)]
    task.use_fast_path()
    stepper, rows = task.stepper(*sources), torch.arange(3)
    for length, expected in zip((5, 6, 7, 8, 10), full):  # a prompt, single steps, then two tokens at once
        assert torch.allclose(stepper(ids[rows, :length]), expected[rows], atol=1e-5) and stepper.seen == length
        stepper.select(torch.tensor([2, 0, 1]))
        rows = rows[[2, 0, 1]]


@pytest.mark.parametrize("beam", [1, 3])
def test_a_cached_batch_equals_its_sentences_one_at_a_time_uncached(beam):
    task, examples, _ = untrained("translate", layers=2)
    task.model.generator.linear.weight = torch.nn.Parameter(torch.randn(len(task.target), 16))  # untied: varied output
    sources = [item.inputs for item in task.encode(examples[:6])]
    alone = [task.search([source], RunOptions(beam=beam))[0] for source in sources]
    task.use_fast_path()
    assert task.search(sources, RunOptions(beam=beam)) == alone and len(set(map(len, alone))) > 1


def test_temperature_and_top_k_shape_the_draws():
    scores, rng = torch.tensor([0.1, 0.6, 0.3]).log(), torch.Generator().manual_seed(0)
    assert {draw(scores, temperature, 0, rng) for temperature in (0, 1e-30)} == {1}
    assert {draw(scores, 5, 2, rng) for _ in range(100)} == {1, 2}
    assert [draw(scores, 0.5, 99, rng) for _ in range(2000)].count(1) / 2000 == pytest.approx(36 / 46, abs=0.03)


@pytest.mark.parametrize("prompt", ["", "The 龘 cat", "My red dog sees a cat. " * 3])
def test_any_prompt_continues_past_the_context_cached_or_not(prompt):
    task = untrained("generate", max_length=16)[0]
    plain = task.predict(prompt, seed=1, max_new_tokens=40)[0]["text"]
    task.use_fast_path()
    assert plain.startswith(prompt) and len(plain) == len(prompt) + 40
    assert task.predict(prompt, seed=1, max_new_tokens=40)[0]["text"] == plain
    assert task.predict(prompt, seed=2, max_new_tokens=40)[0]["text"] != plain


class Centred(Attention):
    def forward(self, query, key, value, mask=None):
        return super().forward(query, key - key[:, :1], value, mask)


@pytest.mark.parametrize("change", ["wrap the projection", "subclass", "wrap the attention"])
def test_a_changed_module_decodes_as_in_a_full_pass(change):
    task, ids = untrained("generate", layers=2, positions="rotary")[0], torch.randint(4, 20, (2, 8))
    layer = task.model.decoder.layers[0]
    if change == "wrap the projection":
        layer.self_attn.q_proj = torch.nn.Sequential(layer.self_attn.q_proj)
    elif change == "subclass":
        layer.self_attn.__class__ = Centred
    else:
        layer.self_attn.forward = functools.partial(Centred.forward, Centred(16, 2, base=100))
    task.use_fast_path()
    stepper, full = task.stepper(), task.model(ids)
    assert all(torch.allclose(stepper(ids[:, :n]), full[:, n - 1], atol=1e-5) for n in (5, 6, 7, 8))
    assert bool(stepper.caches) == (change == "wrap the projection")
