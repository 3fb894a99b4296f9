import csv
import json
import math
import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from lab_helpers import CPU, LABS, ROOT, SHARED, TINY, needs_shared, start, untrained, weights

import dm_labs
from dm_labs import LabError
from dm_labs.data.splitting import hold_out
from dm_labs.reporting import reports
from dm_labs.settings.config import ModelConfig
from dm_labs.settings.options import Options
from dm_labs.settings.resolving import RunInfo, resolve
from dm_labs.system import hardware
from dm_labs.tasks import lab_class
from dm_labs.tasks.losses import predictions
from dm_labs.training import checkpoint, trainer
from dm_labs.training.optimisers import Muon, schedule
from dm_labs.training.trainer import Progress, Trainer

needs_muon = pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture(autouse=True)
def no_curves_picture(monkeypatch):
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)  # slow to draw; test_cli.py has it


def train(out, lab="classify", **options):
    return dm_labs.train(lab, out=out, **{**TINY, "batch_tokens": 200, **options})


def curves(out):
    with open(out / "curves.csv") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def before_step(monkeypatch, number, action):
    """Call `action(trainer)` once, when `number` steps are done."""
    step, pending = Trainer.step, [action]

    def hooked(trainer, *arguments):
        if trainer.progress.steps == number and pending:
            pending.pop()(trainer)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", hooked)


@pytest.mark.parametrize("lab", LABS)
@pytest.mark.slow
def test_each_lab_learns_its_built_in_set(lab, tmp_path):
    task = dm_labs.train(lab, out=tmp_path, steps=120 if lab in ("tag", "generate") else None)
    valid = task.split(lab_class(lab).built_in(), 0)[1]
    figures = task.score_examples(valid, dm_labs.settings.options.RunOptions())
    if lab == "translate":
        forced = [
            bool((chosen == right).all()) for _, chosen, right in predictions(task, [[i] for i in task.encode(valid)])
        ]
        assert figures["exact_match"] >= sum(forced) / len(forced) - 0.01 > 0.9 and figures["bleu"] > 90
    elif lab == "generate":
        assert figures["loss"] < 0.5 and figures["examples"] == len(valid[0][0]) - 1
    else:
        assert figures["accuracy"] > 0.93


@needs_shared
@pytest.mark.parametrize(
    "lab, name, every",
    [
        ("translate", "tatoeba/cmn.txt", 8),
        ("classify", "reviews/waimai_10k.csv", 1),
        ("tag", "ud-ewt/en_ewt-ud-dev.conllu", 1),
        ("generate", "shakespeare/input.txt", 8),
    ],
)
@pytest.mark.slow
def test_a_short_run_on_a_real_corpus_lowers_the_loss(lab, name, every, tmp_path, tmp_path_factory):
    corpus = SHARED / "data" / name
    part = tmp_path_factory.mktemp("data") / corpus.name
    part.write_bytes(b"".join(corpus.read_bytes().splitlines(keepends=True)[::every]))
    train(tmp_path, lab, data=part, steps=30, batch_tokens=500)
    assert curves(tmp_path)[-1]["valid_loss"] < curves(tmp_path)[0]["valid_loss"]


def test_a_seed_decides_the_model(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        torch.manual_seed(ord(name))
        train(tmp_path / name, "tag", steps=10, seed=seed)
    a, b, c = (weights(tmp_path / name / "model.pt") for name in "abc")
    assert torch.equal(a, b) and not torch.equal(a, c)


def test_the_vocabulary_comes_from_the_training_part_alone(tmp_path):
    rows = [(f"word{n}", "ab"[n % 2]) for n in range(40)]
    (tmp_path / "rows.csv").write_text("".join(f"{text},{label}\n" for text, label in rows))
    task = train(tmp_path, data=tmp_path / "rows.csv", steps=1)
    assert set(task.words.ids) == {text for text, _ in hold_out(rows, 0, by_label=True)[0]}


def test_the_rate_warms_up_then_falls_to_zero():
    assert [schedule(share, 0.08, 0) for share in (0, 0.04, 0.08, 0.54, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_minutes_leave_room_for_the_last_validation():
    assert Progress(minutes=9.5, validation_minutes=0.5).share({"minutes": 10}) == 1


@pytest.mark.parametrize("a_batch", [0.1, 5, 40])
def test_a_run_ends_on_time_however_slow_its_validation(tmp_path, monkeypatch, capsys, a_batch):
    clock = SimpleNamespace(seconds=0.0, monotonic=lambda: clock.seconds)
    evaluate, step = trainer.evaluate, Trainer.step

    def after(seconds, result):
        clock.seconds += seconds
        return result

    monkeypatch.setattr(trainer, "time", clock)
    monkeypatch.setattr(trainer, "EVALUATION_TOKENS", 60)
    monkeypatch.setattr(trainer, "evaluate", lambda task, some: after(a_batch * len(some), evaluate(task, some)))
    monkeypatch.setattr(Trainer, "step", lambda *given: after(20, step(*given)))
    train(tmp_path, minutes=10)
    assert 580 <= clock.seconds <= 620  # to within a step
    assert curves(tmp_path)[-1]["step"] >= 22
    assert ("validation is slow" in capsys.readouterr().err) == (a_batch > 1)
    first, *later = ([name for name, value in row.items() if math.isnan(value)] for row in curves(tmp_path))
    assert first == (["valid_accuracy", "valid_f1"] if a_batch > 1 else [])  # one batch does not tell them
    assert not any(later)


def test_a_classifier_that_is_short_of_time_tunes_fewer_layers_on_the_same_texts_at_the_same_rate():
    model = ModelConfig(384, heads=12, layers=12, ff=1536, max_length=512, imported=True)
    examples = [("word " * 200, "label")] * 1000
    runs = [RunInfo(Options(minutes=n, precision="float32"), examples, 10**6, CPU.device, model) for n in (60, 6, 1)]
    chosen = [resolve(lab_class("classify").defaults, run)[1] for run in runs]
    assert [one.train_layers for one in chosen] == [None, 6, 6]
    assert {(one.max_length, one.lr, one.batch_tokens) for one in chosen} == {(384, 1e-4, 2000)}


@pytest.mark.parametrize("norm", ["pre", "post"])
@pytest.mark.parametrize("lab", ["tag", "classify"])
def test_naming_the_default_optimizer_changes_nothing(lab, norm):
    assert untrained(lab, norm=norm, optimizer="adamw")[2] == untrained(lab, norm=norm)[2]


@pytest.mark.parametrize("lab", ["tag", "classify"])
def test_equal_scores_are_right_for_only_one_label(lab):
    task = untrained(lab)[0]
    assert task.are_right(torch.zeros(3, 3), torch.arange(3)).tolist() == [True, False, False]


def resolved(lab, start, **given):
    run = RunInfo(Options(**given), lab_class("tag").built_in(), 10**4, CPU.device, start)
    return resolve(lab_class(lab).defaults, run)[1]


def test_naming_the_norm_of_the_model_to_start_from_changes_nothing():
    start = ModelConfig(8, heads=2, layers=1, ff=16, max_length=32, norm="post")
    assert resolved("tag", start, norm="post") == resolved("tag", start)


def test_lora_goes_on_the_top_three_fifths_of_the_layers():
    start = ModelConfig(8, heads=2, layers=30, ff=16, max_length=32, imported=True)
    assert resolved("chat", start).lora_layers == 18


def test_the_kept_model_is_the_best_not_the_last(tmp_path, monkeypatch):
    before_step(monkeypatch, 16, lambda trainer: trainer.task.model.generator.linear.weight.data.mul_(100))
    task = train(tmp_path, "generate", steps=20)
    losses = [row["valid_loss"] for row in curves(tmp_path)]
    kept = task.score_examples(task.split(lab_class("generate").built_in(), 0)[1], None)["loss"]
    assert len(losses) == 21 and kept == pytest.approx(min(losses), abs=1e-4) and kept < losses[-1] - 1


@needs_signals
@pytest.mark.parametrize("total", [{"steps": 30}, {"epochs": 0.25}])
@pytest.mark.slow
def test_ctrl_c_saves_and_resuming_ends_where_an_unbroken_run_does(tmp_path, monkeypatch, total):
    train(tmp_path / "whole", **total)
    before_step(monkeypatch, 8, lambda _: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", **total)
    assert curves(tmp_path / "broken")[-1]["step"] == 9 and dm_labs.load(tmp_path / "broken").predict("good")
    dm_labs.train("classify", out=tmp_path / "broken", resume=True, device="cpu")
    assert torch.equal(weights(tmp_path / "whole/resume.pt"), weights(tmp_path / "broken/resume.pt"))


@needs_signals
@pytest.mark.slow
def test_a_killed_run_resumes_with_its_optimiser_and_schedule(tmp_path):
    options = {**TINY, "batch_tokens": 200, "steps": 150}
    process = start("-c", f"import dm_labs; dm_labs.train('tag', out={str(tmp_path / 'killed')!r}, **{options})")
    while not (tmp_path / "killed/model.pt").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.kill()
    process.communicate()
    assert checkpoint.read(tmp_path / "killed/resume.pt")["progress"]["steps"] < 150
    dm_labs.train("tag", out=tmp_path / "killed", resume=True, **options)
    dm_labs.train("tag", out=tmp_path / "whole", **options)
    assert torch.allclose(weights(tmp_path / "whole/model.pt"), weights(tmp_path / "killed/model.pt"), atol=1e-6)


def test_totals_count_across_resumes_and_a_finished_run_says_so(tmp_path, capsys):
    train(tmp_path, steps=1)
    (tmp_path / "model.pt").unlink()  # as if killed between the two files
    train(tmp_path, steps=1, resume=True)
    assert "already finished" in capsys.readouterr().err and (tmp_path / "model.pt").exists()
    train(tmp_path, steps=6, resume=True)
    assert [row["step"] for row in curves(tmp_path)] == [0, 1, 2, 3, 4, 5, 6]
    train(tmp_path, minutes=curves(tmp_path)[-1]["minutes"] * 0.99, resume=True)
    assert "already finished" in capsys.readouterr().err


def test_a_model_is_replaced_only_on_request_and_resumed_only_as_it_began(tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("text,label\n" + "".join(f"word{n},{n % 2}\n" for n in range(20)))
    train(tmp_path, steps=2, data=data)
    first = weights(tmp_path / "model.pt")
    data.write_text(data.read_text().replace("word7", "other"))
    for options, cause in (
        ({}, "--overwrite"),
        ({"resume": True}, "not what the run"),
        ({"resume": True, "ff": 8}, "--ff"),
    ):
        with pytest.raises(LabError, match=cause):
            train(tmp_path, steps=4, data=data, **options)
    assert torch.equal(first, weights(tmp_path / "model.pt"))
    train(tmp_path, steps=4, overwrite=True)
    assert dm_labs.load(tmp_path).labels == ["negative", "positive"]


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_last_good_model(tmp_path, monkeypatch):
    before_step(monkeypatch, 9, lambda trainer: trainer.task.model.head.bias.data.fill_(math.nan))
    with pytest.raises(LabError, match="step 10. The last good model is kept(.|\n)*--lr"):
        train(tmp_path, steps=20)
    assert weights(tmp_path / "model.pt").isfinite().all() and weights(tmp_path / "resume.pt").isfinite().all()


def test_start_from_keeps_the_weights_and_gives_new_labels_a_new_head(tmp_path):
    first = train(tmp_path / "first", steps=5)
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"soup {n},{n % 3}\n" for n in range(30)))
    second = train(tmp_path / "second", steps=1, lr=1e-9, start_from=tmp_path / "first", data=tmp_path / "rows.csv")
    assert second.labels == ["0", "1", "2"] and second.words.tokens == first.words.tokens
    assert torch.allclose(second.model.embed[0].embed.weight, first.model.embed[0].embed.weight, atol=1e-6)
    with pytest.raises(LabError, match="classify model"):
        train(tmp_path / "third", "tag", start_from=tmp_path / "first")


@pytest.mark.parametrize("header", ["", "3 6\n"])
def test_word_vectors_set_the_width_and_start_the_embedding(tmp_path, header):
    path = tmp_path / "vectors.txt"
    path.write_text(header + "Soup 9 9 9 9 9 9\nsoup 1 2 3 4 5 6\n. . . 0 0 0 0 0 0\n")
    task = untrained("classify", vectors=path, width=None, heads=None)[0]
    vector = task.model.embed[0].embed.weight[task.words.ids["soup"]]
    assert (vector / vector[0]).tolist() == pytest.approx([1, 2, 3, 4, 5, 6])
    path.write_text("soup 1 2 3 4 5 6\ntea 1 2\n")
    with pytest.raises(LabError, match="line 2"):
        untrained("classify", vectors=path, width=None)


@needs_muon
def test_our_muon_takes_the_steps_of_torchs_muon():
    results = []
    for kind, settings in [(torch.optim.Muon, {"adjust_lr_fn": "match_rms_adamw"}), (Muon, {})]:
        torch.manual_seed(0)
        matrices = [torch.nn.Parameter(torch.randn(shape) / 10) for shape in ((16, 32), (32, 16), (24, 8))]
        optimiser = kind(matrices, lr=0.1, weight_decay=0.5, **settings)
        for _ in range(3):
            for matrix in matrices:
                matrix.grad = torch.randn_like(matrix)
            optimiser.step()
        results.append(torch.cat([matrix.detach().flatten() for matrix in matrices]))
    assert (results[0] - results[1]).norm() < 0.02 * results[0].norm()


@pytest.mark.parametrize(
    "bf16, cap, expected", [(True, "", "bfloat16"), (False, "", "float32"), (True, "AVX2", "float32")]
)
def test_the_precision_follows_the_processors_flags(monkeypatch, bf16, cap, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16, raising=False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert hardware.usual_precision(CPU.device) == expected


@pytest.mark.skipif(torch.__version__ < "2.5", reason="older versions lack bfloat16 kernels on a CPU")
@pytest.mark.parametrize("lab", LABS)
def test_the_bfloat16_path_trains_float32_weights(lab, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    task, examples, options = untrained(lab, precision=None, optimizer="muon", batch_tokens=100, max_length=16)
    trainer = Trainer(task, examples, examples, options, CPU)
    batch = next(trainer.batches())
    losses = [trainer.step(batch, 0.01)[0] for _ in range(15)]
    assert options.precision == "bfloat16" and trainer.optimisers[0].dtype == torch.bfloat16
    assert losses[-1] < losses[0] and {parameter.dtype for parameter in task.parameters()} == {torch.float32}


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")
@pytest.mark.skipif(torch.__version__.startswith("1."), reason="this torchrun has no --local_addr")
@pytest.mark.slow
def test_two_processes_get_the_joined_batchs_gradients_and_only_one_speaks(tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv_backend=c10d", "--local_addr=127.0.0.1"]
    launch += ["--rdzv_endpoint=127.0.0.1:0"]
    process = start(*launch, ROOT / "tests/labs/two_processes.py", tmp_path, GLOO_SOCKET_IFNAME="lo")
    output, progress = process.communicate(timeout=200)
    assert process.returncode == 0, progress
    assert progress.count("training on 2 processes") == output.count("best model") == 1
    assert json.loads((tmp_path / "difference.json").read_text()) < 1e-5
    assert dm_labs.load(tmp_path).predict("we cook")[0]["tokens"] == ["we", "cook"]
