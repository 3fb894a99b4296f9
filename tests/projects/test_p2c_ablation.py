import csv
import math
import random
from pathlib import Path

import pytest
import torch
from copies import run_copy

from dm02_encoder_element import MultiHeadAttention
from dm_projects import p2c_ablation
from dm_projects.p1_text import pad_batch, tokenize
from dm_projects.p2_translate import teacher_forcing
from dm_projects.p2c_ablation import VARIANTS, RelativeAttention, t_test, toy_pairs, verdict

SOURCE = torch.tensor([[1, 4, 5, 6, 2]])
TARGET = torch.tensor([[1, 7, 8, 4, 2]])
TWO = ["--variants", "baseline", "no_positions"]
SMALL = {"range(400)": "range(30)"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(variant, source=SOURCE, target=TARGET):
    torch.manual_seed(0)
    return teacher_forcing(variant(9, 9).eval(), source, target)[0]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_neither_padding_nor_the_future(variant):
    padded = pad_batch([(SOURCE[0].tolist(), TARGET[0].tolist()), ([4] * 9, [5] * 9)])
    assert torch.allclose(scores(variant, *padded)[:4], scores(variant), atol=1e-4)
    assert torch.allclose(scores(variant, target=torch.tensor([[1, 7, 5, 5, 2]]))[:2], scores(variant)[:2], atol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS[1:])
def test_a_variant_differs_from_the_baseline_and_all_its_weights_get_a_gradient(variant):
    assert not torch.allclose(scores(variant), scores(p2c_ablation.baseline), atol=1e-3)
    model = variant(9, 9)
    teacher_forcing(model, SOURCE, TARGET)[0][:, 0].sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_the_variant_without_positions_is_blind_to_the_sources_order(variant):
    is_blind = torch.allclose(scores(variant, SOURCE[:, [0, 3, 2, 1, 4]]), scores(variant), atol=1e-5)
    assert is_blind == (variant is p2c_ablation.no_positions)


@torch.no_grad()
def test_relative_attention_equals_shaws_formula_for_the_keys():
    module, x = RelativeAttention(4, 1, 0.0, farthest=2), torch.randn(1, 5, 4)
    module(x, x, x)
    query, key, vectors = module.q_proj(x)[0], module.k_proj(x)[0], module.distances.weight
    expected = [[query[i] @ (key[j] + vectors[max(-2, min(2, j - i)) + 2]) / 2 for j in range(5)] for i in range(5)]
    assert torch.allclose(module.attn[0, 0], torch.tensor(expected).softmax(-1), atol=1e-6)
    module.distances.weight.data.zero_()
    assert torch.allclose(module(x, x, x), MultiHeadAttention.forward(module, x, x, x), atol=1e-6)


def test_the_made_up_pairs_have_the_same_words_with_other_translations():
    subjects = {}
    for source, target in toy_pairs():
        subjects.setdefault(tuple(sorted(tokenize(source))), set()).add(target.split()[1])
    assert sum(len(each) > 1 for each in subjects.values()) > len(subjects) / 3


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (2, 7), (10, 10)])
@pytest.mark.parametrize("shift, spread", [(0, 1), (2, 0.1), (5, 3)])
def test_the_t_test_equals_scipys_welch_test(sizes, shift, spread):
    stats, rng = pytest.importorskip("scipy.stats"), random.Random(0)
    a, b = [rng.gauss(0, 1) for _ in range(sizes[0])], [rng.gauss(shift, spread) for _ in range(sizes[1])]
    assert t_test(a, b) == pytest.approx(stats.ttest_ind(a, b, equal_var=False).pvalue, abs=1e-4)


def test_three_seeds_call_at_most_about_1_in_20_useless_changes_real():
    rng = random.Random(0)
    verdicts = [verdict(*([rng.gauss(0, 1) for _ in range(3)] for _ in "ab"), True, 0.05) for _ in range(1500)]
    assert 0.02 < sum("noise" not in each for each in verdicts) / len(verdicts) < 0.06


@pytest.mark.parametrize(
    "found, lower_is_better, expected",
    [
        ([1.0, 1.1, 1.2], True, "better"),
        ([1.0, 1.1, 1.2], False, "worse"),
        ([1.9, 2.2, 2.4], True, "within the noise"),
        ([1.0], True, "needs 2 seeds"),
        ([1.0, math.nan, 1.2], True, "a run diverged"),
    ],
)
def test_a_verdict_knows_the_direction_and_when_it_cannot_tell(found, lower_is_better, expected):
    assert verdict(found, [2.0, 2.1, 2.2], lower_is_better, 0.05).startswith(expected)


def test_the_more_variants_there_are_the_larger_a_difference_must_be(capsys):
    scores = {"first": [1.0, 1.1, 1.2], "second": [1.3, 1.4, 1.5], **dict.fromkeys("abc", [1.0, 1.1, 1.2])}
    runs = [dict(variant=name, loss=loss, BLEU=1.0) for name in scores for loss in scores[name]]
    p2c_ablation.show_table(runs, ["first", "second"])
    assert "worse (p=0.021)" in capsys.readouterr().out
    p2c_ablation.show_table(runs, list(scores))
    assert "within the noise (p=0.021)" in capsys.readouterr().out


def rows_of(name):
    assert Path("runs", name).read_bytes().startswith(b"\xef\xbb\xbf")
    with open(Path("runs", name), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_is_that_of_the_csv_and_a_second_run_repeats_a_seed_in_its_own_files(monkeypatch, capsys):
    run_copy("p2c_ablation", monkeypatch, SMALL, TWO)
    rows = rows_of("p2c_toy.csv")
    assert [(row["variant"], row["seed"]) for row in rows] == [(name, seed) for seed in "01" for name in TWO[1:]]
    losses = torch.tensor([float(row["loss"]) for row in rows[1::2]])
    assert f"{losses.mean():.3f} +/- {losses.std():.3f}" in capsys.readouterr().out and losses.std() > 0
    run_copy("p2c_ablation", monkeypatch, SMALL, ["--variants", "no_positions", "--seed", 1, "--seeds", 1])
    assert rows_of("p2c_toy.csv") == rows and rows_of("p2c_toy_2.csv")[0]["loss"] == rows[3]["loss"]
    assert sorted(path.name for path in Path("figures").iterdir()) == ["p2c_toy_2_curves.png", "p2c_toy_curves.png"]


def test_ctrl_c_and_a_variants_bug_both_keep_the_finished_runs(monkeypatch, capsys):
    line = "model.source_embed[1].pe.zero_()"
    run_copy("p2c_ablation", monkeypatch, {**SMALL, line: "raise KeyboardInterrupt"}, TWO)
    assert "+/-" in capsys.readouterr().out
    with pytest.raises(ZeroDivisionError):
        run_copy("p2c_ablation", monkeypatch, {**SMALL, line: "1 / 0"}, TWO)
    assert len(rows_of("p2c_toy.csv")) == len(rows_of("p2c_toy_2.csv")) == 1


def test_a_variant_that_diverges_is_reported_beside_the_others(monkeypatch, capsys):
    run_copy("p2c_ablation", monkeypatch, {**SMALL, "pe.zero_()": "pe.fill_(math.nan)"}, TWO)
    assert capsys.readouterr().out.count("a run diverged") == 2


def test_an_unknown_word_costs_as_much_bleu_as_any_wrong_word(monkeypatch):
    line = "outputs = translate(model, source_vocab, target_vocab, sources)"
    for word in ("<unk>", "wrong"):
        almost = f"outputs = [reference + ' {word}' for reference in references]"
        run_copy("p2c_ablation", monkeypatch, {**SMALL, line: almost}, ["--variants", "baseline", "--seeds", 1])
    assert rows_of("p2c_toy.csv")[0]["BLEU"] == rows_of("p2c_toy_2.csv")[0]["BLEU"]
