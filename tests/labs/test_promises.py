"""What earlier releases offered still works. The fixtures come from them: never regenerate them."""

import importlib
import inspect
import json
import operator
import shutil

import pytest
import torch
import torch.nn as nn
from lab_helpers import ROOT

import dm_labs
from dm09_transformer import make_model
from dm_labs import cli
from dm_labs.data.entities import entities_in
from dm_labs.models import cache, fast, variants
from dm_labs.settings.options import Options, RunOptions

RELEASED = ROOT / "tests/fixtures/released"
NAMES, SAVED = {"modules": {}, "models": {}, "flags": {}}, {}  # each under its folder's name and its own
for folder in ("released", "format2", "format3", "6c461b7"):
    answers = json.loads((RELEASED.parent / folder / "answers.json").read_bytes())
    SAVED.update({f"../{folder}/{name}": saved for name, saved in answers.items()})
for folder in ("released", "6c461b7"):
    listed = json.loads((RELEASED.parent / folder / "names.json").read_bytes())
    for kind, found in NAMES.items():
        found.update({f"../{folder}/{name}": names for name, names in listed[kind].items()})


def assert_offers(owner, names):
    """Each name is there, and its parameters start as they did."""
    for name, parameters in names.items():
        value = operator.attrgetter(name)(owner)
        wanted = [parameter for parameter in parameters.split() if not parameter.startswith("*")]
        if wanted:
            assert list(inspect.signature(value).parameters)[: len(wanted)] == wanted, name


def is_imported(name):
    return any(part in name for part in ("bert", "gpt2", "llama", "chat"))


def load(name):
    if is_imported(name):
        pytest.importorskip("tokenizers")
    return dm_labs.load(RELEASED / name, device="cpu")


@pytest.mark.parametrize("module", NAMES["modules"])
def test_a_public_module_keeps_its_names(module):
    assert_offers(importlib.import_module(module.rpartition("/")[2]), NAMES["modules"][module])


@pytest.mark.parametrize("lab", NAMES["models"])
def test_a_loaded_model_keeps_its_attributes(lab):
    assert_offers(load(lab), NAMES["models"][lab])


def test_a_conversation_keeps_its_attributes():
    assert_offers(load("../6c461b7/chat_tuned").conversation(), listed["conversation"])


def test_each_command_keeps_its_flags():
    commands = cli.make_parsers()[1]
    for command, flags in NAMES["flags"].items():
        assert set(flags.split()) <= {
            flag for action in commands[command.rpartition("/")[2]]._actions for flag in action.option_strings
        }


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("name", [name for name in SAVED if "answers" in SAVED[name]])
def test_a_saved_model_gives_the_same_answers(name, plain):
    task, saved = load(name), SAVED[name]
    task.set_plain(plain)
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
            key: pytest.approx(value, abs=1e-4) if key == "confidence" else value for key, value in expected.items()
        }
    assert task.published == is_imported(name)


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


def test_a_loop_of_ones_own_still_trains_and_adapts_a_loaded_model():
    task, examples = load("classify"), [("good soup", "positive"), ("bad soup", "negative")]
    batches = task.batches(task.encode(examples), 100)
    plain_loss, count, _ = task(batches[0])
    assert count == 2 and task.totals(batches)[0] == pytest.approx(plain_loss.item(), abs=1e-4)
    assert [len(chosen) for _, chosen, _ in task.judged(batches)] == [2]
    task.smoothing = 0.5
    assert task(batches[0])[0].item() != pytest.approx(plain_loss.item(), abs=1e-4)
    fresh = task.defaults(1000, 1.0)
    options = Options(heads=2).filled({**fresh, **task.tuning_defaults(fresh)})
    assert options.lr < fresh["lr"] and task.learns_by_heart
    assert task.adapted([("soup", "x"), ("tea", "y")], options).labels == ["x", "y"]
    assert task.create(examples, options).score_examples(examples, RunOptions())["examples"] == 2


@pytest.mark.parametrize("is_fast", [False, True])
def test_the_cache_and_the_fast_classes_still_serve_a_model_from_the_lessons(is_fast):
    model, ids = make_model(20, 20, N=1, d_model=8, d_ff=8, head=2).eval(), torch.randint(4, 20, (2, 6))
    layer, mask = model.decoder.layers[0], torch.ones(2, 1, 6, dtype=torch.bool)
    layer.self_attn.q_proj, layer.self_attn.k_proj = variants.RotaryLinear(8, 2), variants.RotaryLinear(8, 2)
    expected = model(ids, ids, mask, torch.ones(1, 6, 6).tril())
    fast.set_fast(model, is_fast)
    stepper = cache.Stepper(model.target_embed, model.decoder, model.generator, (model.encode(ids, mask), mask))
    assert all(torch.allclose(stepper(ids[:, :n]), expected[:, n - 1], atol=1e-5) for n in (3, 4, 6))

    x, stand_in = torch.randn(2, 3, 8), cache.CachedAttention(layer.self_attn, grows=True)
    steps = [stand_in(*[x[:, n : n + 1]] * 3, None) for n in range(3)]
    assert torch.allclose(steps[-1][:, 0], layer.self_attn(x, x, x)[:, -1], atol=1e-5)
    view = cache.with_parts(layer, feed_forward=nn.Identity())
    assert view.self_attn is layer.self_attn and type(layer.feed_forward) is not nn.Identity


def test_the_two_autograd_functions_that_the_labs_dropped_still_work():
    from dm_labs.models.fast import FusedCrossEntropy, Masked

    x, kept, targets = torch.randn(3, 4, requires_grad=True), torch.eye(3, 4, dtype=torch.uint8), torch.arange(3)
    ours = FusedCrossEntropy.apply(Masked.apply(x, kept, 2.0), targets, 0.1)
    theirs = torch.nn.functional.cross_entropy(2 * x * kept, targets, reduction="sum", label_smoothing=0.1)
    assert torch.allclose(ours, theirs)
    assert torch.allclose(*(torch.autograd.grad(loss, x)[0] for loss in (ours, theirs)), atol=1e-6)


def test_using_still_gives_an_attention_its_cache():
    attn, x = cache.Attention(8, 2, base=100.0), torch.randn(2, 3, 8)
    with cache.using({attn: cache.Cache(grows=True)}):
        steps = [attn(*[x[:, n : n + 1]] * 3) for n in range(3)]
    assert torch.allclose(steps[-1][:, 0], attn(x, x, x)[:, -1], atol=1e-5)


def test_a_lab_that_overrides_a_method_by_its_old_name_is_still_heard(tmp_path):
    task = load("classify")

    class Mine(type(task)):
        def examined(self, examples, options):
            return {**super().examined(examples, options)[0], "mine": 1}, []

    task.__class__ = Mine
    (tmp_path / "rows.csv").write_text("text,label\ngood soup,positive\n")
    assert {"mine", "accuracy"} <= task.score(tmp_path / "rows.csv").keys()
