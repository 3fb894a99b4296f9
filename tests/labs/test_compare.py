import csv
import json
import random
from pathlib import Path

import pytest
import torch
from lab_helpers import TINY

import dm_labs
from dm_labs import LabError
from dm_labs.comparing import noise, summary
from dm_labs.comparing.variants import variants_of
from dm_labs.reporting import reports
from dm_labs.settings.options import Options
from dm_labs.training import runs
from dm_labs.training.trainer import Trainer

OPTIONS = {**TINY, "steps": 4, "batch_tokens": 200}


@pytest.fixture(autouse=True)
def no_curves_picture(monkeypatch):
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)


def test_every_combination_runs_with_each_seed_on_one_split(cli):
    status, output, progress = cli(
        *"compare classify --vary norm=pre,post --vary paper=yes,no --seeds 2 --steps 2 --width 8 --out c".split()
    )
    with open("c/results.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert status == 0 and len({(row["norm"], row["paper"], row["seed"]) for row in rows}) == len(rows) == 8
    assert len({row["loss"] for row in rows}) == 8 and "run 8 of 8" in progress
    assert output == Path("c/results.md").read_text(encoding="utf-8") and output.count("\n| norm=") == 4
    assert Path("c/results.png").read_bytes().startswith(b"\x89PNG")
    models = [dm_labs.load(f"c/norm=pre_paper=no/seed-{seed}") for seed in (0, 1)]
    assert models[0].words.tokens == models[1].words.tokens  # counted on the same training part
    assert not torch.equal(models[0].model.head.weight, models[1].model.head.weight)


def test_the_variant_without_positions_cannot_tell_the_order_of_words(tmp_path):
    vary = ["positions=default,none"]
    rows = dm_labs.compare("classify", vary=vary, seeds=1, out=tmp_path, **OPTIONS)
    assert "rotary positions" in rows[0]["model"] and "bigram" not in rows[0]["model"]
    assert "no positions" in rows[1]["model"]
    for variant, is_blind in (("default", False), ("none", True)):
        task = dm_labs.load(tmp_path / f"positions={variant}/seed-0")
        forwards, backwards = task.logits_of(["the soup was not good", "good not was soup the"])
        assert torch.allclose(forwards, backwards, atol=1e-6) == is_blind


def test_none_means_none_and_never_the_default():
    def values(name, given):
        return [getattr(variant.options, name) for variant in variants_of({name: given}, Options())]

    assert values("bias", "none,default") == ["none", None]
    assert values("positions", [None, "learned"]) == ["none", "learned"]
    assert values("class_weights", "none,balanced") == [None, ["balanced"]]


def test_a_kept_run_whose_model_is_not_its_variants_is_refused(tmp_path):
    dm_labs.compare("classify", vary="positions=learned,rotary", ngrams=1, seeds=1, out=tmp_path, **OPTIONS)
    (tmp_path / "positions=rotary").rename(tmp_path / "positions=none")
    plan = tmp_path / "compare.json"
    plan.write_text(json.dumps({**json.loads(plan.read_text()), "defaults": 3}))
    with pytest.raises(LabError, match="trained with --positions rotary, not none"):
        dm_labs.compare("classify", vary="positions=learned,none", seeds=1, out=tmp_path, **OPTIONS)


@pytest.mark.slow
def test_a_stopped_comparison_goes_on_to_the_same_results(tmp_path, monkeypatch):
    def compare(out, seeds=2, **changes):
        rows = dm_labs.compare(
            "tag", vary={"dropout": [0, 0.5]}, seeds=seeds, out=tmp_path / out, **{**OPTIONS, **changes}
        )
        return [(row["variant"], row["seed"], row["loss"]) for row in rows]

    whole, step, steps = compare("whole"), Trainer.step, []

    def counted(trainer, *arguments):
        steps.append(1)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", counted)
    with pytest.raises(KeyboardInterrupt, match="same command"):
        compare("broken", seeds=1)
    assert compare("broken") == whole and len(steps) == 4 * 4 + 1
    (tmp_path / "test.txt").write_text("we PRON\ncook VERB\n")
    assert compare("broken", test=tmp_path / "test.txt") != whole == compare("broken") and len(steps) == 4 * 4 + 1
    with pytest.raises(LabError, match="differs in: steps"):
        compare("broken", steps=2)
    assert compare("broken", seeds=1, steps=2, overwrite=True)[0] != whole[0]


def test_another_comparison_in_the_same_folder_keeps_the_first_ones_results(cli):
    def compare(vary):
        return cli(*f"compare classify --vary {vary} --seeds 1 --steps 1 --width 8".split())

    _, table, progress = compare("norm=pre,post")
    assert "earlier" not in progress and "earlier-1" in compare("pooling=cls,max")[2]
    assert "earlier" not in compare("pooling=cls,max,mean")[2]
    kept = Path("runs/compare-classify/earlier-1")
    assert (kept / "results.md").read_text(encoding="utf-8") == table and (kept / "results.png").exists()
    _, again, progress = compare("norm=pre,post")
    assert again == table and "run 1 of" not in progress


def test_a_variant_that_diverges_is_reported_and_the_rest_go_on(tmp_path):
    rows = dm_labs.compare("generate", vary="lr=1e30,0.01", seeds=1, out=tmp_path, **OPTIONS)
    assert ["loss" in row for row in rows] == [False, True] and "diverged" in (tmp_path / "results.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    "vary, cause",
    [
        ("nrom=pre,post", "cannot vary 'nrom'"),
        ("seed=1,2", "cannot vary 'seed'"),
        ("norm=pre", "two or more"),
        ("lr=0.1,0.10", "two or more"),
        ("norm=pre,mid", "one of pre, post"),
        ("layers=1,two", "whole numbers"),
        ("heads=2,3", "--heads 3"),
        ("width=8,16", "given twice"),
        ("pooling=cls,max", "is for classify"),
        ("norm=pre,none", "one of pre, post"),
        ("dropout=none,0.1", "takes numbers, or the word default"),
        ("multi-label=yes,no", "cannot vary 'multi_label'"),
    ],
)
def test_a_bad_variant_is_refused_before_any_training(cli, monkeypatch, vary, cause):
    monkeypatch.setattr(runs, "run", None)
    status, _, message = cli("compare", "tag", "--vary", vary, "--width", 16)
    assert status == 2 and cause in message and not Path("runs").exists()


def test_the_p_value_is_that_of_students_t():
    theirs = pytest.importorskip("scipy.stats").t
    for t, freedom in ((0, 2), (4.3, 2), (-1.5, 4), (3.6, 12), (2, 90)):
        assert noise.p_value(t, freedom) == pytest.approx(2 * theirs.sf(abs(t), freedom), abs=1e-5)


def test_equal_variants_are_seldom_told_apart_and_a_clear_loser_usually_is():
    rng = random.Random(0)

    def told_apart(gap):
        scores = {n: [rng.gauss(gap * (n == 0), 1) for _ in range(3)] for n in range(5)}
        return "worse" in summary.verdicts(scores, "loss", 100).values()

    assert sum(told_apart(0) for _ in range(200)) <= 14 and sum(told_apart(4) for _ in range(200)) >= 160


def test_only_a_difference_beyond_the_seeds_own_is_called_worse():
    scores = {"a": [0.70, 0.73, 0.72], "b": [0.69, 0.71, 0.70], "c": [0.50, 0.52, 0.51]}
    assert list(summary.verdicts(scores, "accuracy", 1000).values()) == ["best mean", "within the noise", "worse"]
    assert summary.verdicts({**scores, "erratic": [0.1, 0.7, 0.7]}, "accuracy", 1000)["c"] == "worse"
    assert summary.verdicts(scores, "loss", 1000)["c"] == "best mean"
    assert summary.verdicts({"a": [0.9] * 3, "b": [0.8] * 3}, "accuracy", 10)["b"] == "within the noise"  # one example
    assert summary.verdicts({"a": [0.9], "b": [0.1]}, "f1", 1000)["b"] == "cannot tell from one seed"


def test_a_classifier_of_the_built_in_set_can_be_scored_on_a_test_file(tmp_path):
    test = tmp_path / "test.csv"
    test.write_text("text,label\nodd soup here,positive\nstrange tea there,negative\n")
    rows = dm_labs.compare("classify", vary=["norm=pre,post"], seeds=1, test=test, out=tmp_path, steps=1, **TINY)
    assert [row["examples"] for row in rows] == [2, 2]
