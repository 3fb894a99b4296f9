"""Models and stopped runs that a release saved still open. The fixtures come from the releases: never regenerate."""

import json
import shutil

import pytest
import torch
from lab_helpers import ROOT

import dm_labs
from dm_labs.data.entities import entities_in

RELEASED = ROOT / "tests/fixtures/released"
SAVED = {}  # each under its folder's name and its own
for folder in ("released", "fc533fd", "format2", "format3", "6c461b7", "9ef6f94"):
    answers = json.loads((RELEASED.parent / folder / "answers.json").read_bytes())
    SAVED.update({f"../{folder}/{name}": saved for name, saved in answers.items()})


def is_imported(name):
    return any(part in name for part in ("bert", "gpt2", "llama", "chat"))


def load(name, plain=False):
    if is_imported(name):
        pytest.importorskip("tokenizers")
    return dm_labs.load(RELEASED / name, device="cpu", plain=plain)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("name", [name for name in SAVED if "answers" in SAVED[name]])
def test_a_saved_model_gives_the_same_answers(name, plain):
    task, saved = load(name, plain), SAVED[name]
    answers = task.predict(saved["texts"], **saved["options"])
    assert len(answers) == len(saved["answers"]) > 0
    for answer, expected in zip(answers, saved["answers"]):
        if "entities" in answer:  # an entity could start with I then
            expected = (
                {**expected, "tags": answer["tags"]}
                if entities_in(expected["tags"]) == entities_in(answer["tags"])
                else expected
            )
        assert {key: answer[key] for key in expected} == {
            key: pytest.approx(value, abs=1e-4)
            if key in ("confidence", "probabilities") and "tags" not in answer
            else value
            for key, value in expected.items()
        }
    assert task.settings.imported == is_imported(name)


@pytest.mark.skipif(torch.__version__ < "2.0", reason="older versions draw their dropout otherwise")
@pytest.mark.parametrize("name", [name for name in SAVED if "last_loss" in SAVED[name]])
def test_a_stopped_run_resumes_to_where_its_own_release_took_it(name, tmp_path):
    if is_imported(name):
        pytest.importorskip("tokenizers")
    saved, out = SAVED[name], shutil.copytree(RELEASED / name, tmp_path / "run")
    moved = {key: (RELEASED / name).parent / saved[key] for key in ("data", "start_from") if saved.get(key)}
    dm_labs.train(saved["lab"], out=out, resume=True, device="cpu", **moved)
    last = torch.load(out / "resume.pt")["progress"]["history"][-1]
    assert last["step"] == 20 and last["valid_loss"] == pytest.approx(saved["last_loss"], abs=2e-3)


def test_score_keeps_its_keys(tmp_path):
    (tmp_path / "pairs.tsv").write_text("The cat.\tLe chat.\n")
    (tmp_path / "tags.txt").write_text("we PRON\ncook VERB\n")
    (tmp_path / "rows.csv").write_text("text,label\ngood soup,positive\n")
    for lab, file, keys in [
        ("translate", "pairs.tsv", "exact_match bleu"),
        ("classify", "rows.csv", "accuracy confusion"),
        ("tag", "tags.txt", "accuracy"),
        ("generate", "tags.txt", ""),
    ]:
        assert {"examples", "loss", *keys.split()} <= load(lab).score(tmp_path / file).keys()
