import copy
import json
import os
import pickle

import numpy as np
import pytest
import torch
from lab_helpers import LABS, ROOT, TINY, untrained

import dm_labs
from dm_labs import LabError
from dm_labs.training import checkpoint
from dm_labs.training.upgrading import upgrade

FIXTURES = ROOT / "tests/fixtures/format1"


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("lab", LABS)
def test_a_model_of_format_1_opens_and_answers_as_when_it_was_saved(lab, plain):
    """Never regenerate these files: they stand for the models that users have saved."""
    saved = json.loads((FIXTURES / "answers.json").read_text(encoding="utf-8"))[lab]
    task = dm_labs.load(FIXTURES / f"{lab}.pt", plain=plain)
    answers = task.predict(saved["texts"], **saved["options"])
    assert len(answers) == len(saved["answers"]) > 0
    for answer, expected in zip(answers, saved["answers"]):
        assert answer.pop("confidence", 0) == pytest.approx(expected.pop("confidence", 0), abs=1e-4)
        assert {key: answer[key] for key in expected} == expected


@pytest.mark.parametrize("lab", LABS)
@pytest.mark.skipif(torch.__version__ < "2.0", reason="its weights_only cannot read floats")
def test_a_saved_model_is_whole_and_needs_no_pickled_code(lab, tmp_path):
    task = untrained(lab)[0]
    checkpoint.write(checkpoint.pack(task), tmp_path / "model.pt")
    assert set(torch.load(tmp_path / "model.pt", weights_only=True)) == {
        "format",
        "lab",
        "settings",
        "vocabulary",
        "weights",
    }
    loaded = dm_labs.load(tmp_path, device="cpu", plain=True)
    assert loaded.predict("the red duck", seed=0) == task.predict("the red duck", seed=0)


def test_a_cut_changed_foreign_or_newer_file_gets_a_clear_message(tmp_path):
    path, content = tmp_path / "model.pt", checkpoint.pack(untrained("tag")[0])
    checkpoint.write(content, path)
    whole = path.read_bytes()
    at = whole.index(content["weights"]["head.weight"].numpy().tobytes())
    for damaged in (whole[:-50], b"", b"text", whole[:at] + b"1234" + whole[at + 4 :]):
        path.write_bytes(damaged)
        with pytest.raises(LabError, match="cut, damaged"):
            dm_labs.load(tmp_path)
    others = [
        (content["weights"], "not a dm_labs"),
        ({**content, "format": 99}, "newer"),
        ({**content, "weights": {}}, "fit"),
    ]
    for other, cause in others:
        torch.save(other, path)
        with pytest.raises(LabError, match=cause):
            dm_labs.load(tmp_path)


def test_a_run_of_format_1_hands_its_columns_on_to_its_model():
    state = torch.load(ROOT / "tests/fixtures/released/tag/resume.pt")
    state["options"]["columns"] = ["2", "1"]
    upgrade(state)
    assert state["vocabulary"]["columns"] == ["2", "1"]


def test_a_second_upgrade_changes_nothing():
    for path in FIXTURES.parent.glob("*/*/*.pt"):
        content = checkpoint.read(path)
        once = copy.deepcopy([content["settings"], content["vocabulary"]])
        upgrade(content)
        assert [content["settings"], content["vocabulary"]] == once, path


@pytest.mark.parametrize("folder, has_new_rules", [("format2", False), ("format3", True)])
def test_a_model_cuts_text_by_the_rules_of_its_own_release(folder, has_new_rules):
    classifier, translator, tagger = (
        dm_labs.load(FIXTURES.parent / folder / lab) for lab in ("classify", "translate", "tag")
    )
    assert (classifier.words.split("किताब") == ["किताब"]) == has_new_rules
    assert (classifier.words.split("Ａ") == ["a"]) == has_new_rules
    assert ("".join(translator.target.split("Va !")) == " Va !") == has_new_rules
    assert ("क" not in tagger.words_of("किताब")) == has_new_rules  # its vowel sign stays with it


def test_a_run_whose_history_has_no_f1_keeps_its_best_model_by_accuracy(tmp_path):
    dm_labs.train("classify", out=tmp_path, steps=2, class_weights="balanced", **TINY)
    state = torch.load(tmp_path / "resume.pt")
    for row in state["progress"]["history"]:
        del row["valid_f1"]
    torch.save(state, tmp_path / "resume.pt")
    dm_labs.train("classify", out=tmp_path, resume=True, steps=4)
    assert torch.load(tmp_path / "resume.pt")["best_by"] == "accuracy"


class Program:
    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("refuses_floats", [False, True])
def test_opening_a_model_runs_no_code_and_needs_no_help_from_torchs_own_guard(tmp_path, monkeypatch, refuses_floats):
    load, program = torch.load, Program()

    def as_in_1_13(*args, **options):
        if options.get("weights_only"):
            raise pickle.UnpicklingError("Unsupported operand 71")
        return load(*args, **options)

    monkeypatch.setattr(torch, "load", as_in_1_13 if refuses_floats else load)
    assert dm_labs.load(FIXTURES / "tag.pt").predict("we cook")
    program.folder = str(tmp_path / "made")
    torch.save({"format": 1, "lab": program}, tmp_path / "model.pt")
    with pytest.raises(LabError, match="not a dm_labs"):
        dm_labs.load(tmp_path)
    assert not (tmp_path / "made").exists()


def test_numpy_options_are_saved_as_plain_ones_and_an_older_file_with_one_opens(tmp_path):
    options = dict(
        dropout=np.float64(0.1), steps=np.int64(3), norm=np.str_("pre"), plain=np.bool_(True), lr=np.float32(0.01)
    )
    assert dm_labs.train("classify", out=tmp_path, width=8, **options).settings.dropout == 0.1
    saved = checkpoint.read(tmp_path / "resume.pt")["options"]
    assert [type(saved[name]) for name in options] == [float, int, str, bool, float]
    assert b"numpy" not in (tmp_path / "model.pt").read_bytes()
    assert dm_labs.load(ROOT / "tests/fixtures/released/numpy_dropout.pt").settings.dropout == 0.1


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    checkpoint.write({"format": 1, "old": True}, tmp_path / "model.pt")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LabError, match="No space"):
        checkpoint.write({"format": 1}, tmp_path / "model.pt")
    assert checkpoint.read(tmp_path / "model.pt")["old"] and os.listdir(tmp_path) == ["model.pt"]
