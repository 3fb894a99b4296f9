"""`diagnose` finds each bug at its line, is quiet on sound scripts, and changes no number."""

import json
import re
import runpy

import pytest
import torch
from diagnose_helpers import SCRIPTS, alarms, diagnosed, written
from lab_helpers import contents

import dm_labs
from dm_labs.homework.diagnosing.decoding import DECODING
from dm_labs.homework.diagnosing.findings import REREAD
from dm_labs.homework.diagnosing.validation import finder

pytestmark = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")

LOSS = "F.cross_entropy(scores.transpose(1, 2), targets)"
BY_HAND = (LOSS, "(scores.logsumexp(-1) - scores.gather(2, targets[..., None])[..., 0]).mean()")
PAD_BY_HAND = "(nn.functional.cross_entropy(scores.transpose(1, 2), tgt[:, 1:], reduction='none') * (tgt[:, 1:] > 0))"
WARM_UP = "warm = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: (n + 1) / 4000)\nfor step"
WARMING = ("for step", WARM_UP, "    optimizer.zero_grad()", "    optimizer.zero_grad(); warm.step()")
NUMBERS = (
    *("nn.Embedding(50, 16)", "nn.Linear(5, 16)", "real = x != 0", "real = x[..., 0] < 99", "(16, 3)", "(16, 1)"),
    *("    return torch.randint(1, 50", "    return torch.randn(8, 12, 5), torch.randn(8)  # "),
    *("F.cross_entropy(model(x), y)", "F.mse_loss(model(x)[:, 0], y)"),
)
PICTURES = (
    *("nn.Embedding(50, 16)", "nn.Conv2d(3, 16, 4, 4)", "real = x != 0", "x = self.first(x).flatten(2).mT"),
    *("self.first(x), src_key_padding_mask=~real", "torch.cat([x.new_ones(8, 1, 16), x], 1)"),
    *("(x * real[..., None]).sum(1) / real.sum(1, keepdim=True)", "x[:, 0]"),
    *("    return torch.randint(1, 50", "    return torch.randn(8, 3, 12, 12), torch.randint(3, (8,))  # "),
)
MASKED_WORDS = (
    *("inputs, targets = window[:, :LENGTH], window[:, 1:-1]", "w = window[:, :LENGTH]; m = torch.rand(w.shape) < 0.2"),
    *("scores = model(inputs, past)", "scores, targets = model(w.masked_fill(m, 0)), w.masked_fill(~m, -100)"),
)
COUNTING = ("torch.randint(VOCAB, (3000,))", "torch.arange(3000) % VOCAB")
LOOKUP = ("self.words(ids)", "self.words.weight[ids]")
UNBATCHED = (
    *("self.places(torch.arange(ids.size(1)))", "self.places(torch.arange(len(ids)))", "view(len(x), -1", "view(1, -1"),
    *(".flatten(2))", ".flatten(2)[0])", "window[:, :LENGTH], window[:, 1:-1]", "window[0, :LENGTH], window[0, 1:-1]"),
    *("scores.transpose(1, 2)", "scores"),
)
ONE_HEAD = (
    *(".view(len(x), -1, 3, 2, 8).permute(2, 0, 3, 1, 4)", ".chunk(3, -1)", "k.transpose(2, 3)", "k.mT"),
    *("(weights @ v).transpose(1, 2).flatten(2)", "weights @ v"),
)
NO_MASK = ("model(inputs, past)", "model(inputs)")

SOUND = {
    "nn.Transformer": ("translator",),
    "length first": ("translator", ", dropout=0.1, batch_first=True", "", "encoder(x,", "encoder(x.transpose(0, 1),",
                     "decoder(y,", "decoder(y.transpose(0, 1),", "out(y)", "out(y).transpose(0, 1)"),
    "copying": ("translator", "row[::-1]", "row"),
    "copying, with a start token on both sides": ("translator", "row[::-1]", "row", "[*row, END]", "[START, *row]"),
    "copying, with the end token in the targets alone": ("translator", "row[::-1]", "row", "[*row, END]",
        "[START, *row, END]", "model(src, tgt[:, :-1])", "model(src, tgt[:, :-1] * (tgt[:, :-1] != END))"),
    "one table for both sides": ("translator", "self.places =", "self.target = self.source; self.places ="),
    "padding left out by hand": ("translator", "criterion(scores.flatten(0, 1), tgt[:, 1:].flatten())",
                                 f"{PAD_BY_HAND}.mean()"),
    "label smoothing": ("translator", "ignore_index=PAD", "ignore_index=PAD, label_smoothing=0.1"),
    "scoring the training set too": ("translator", "print([loss_on(*b", "[loss_on(*b) for b in training]\n"
                                     "        print([loss_on(*b"),
    "gpt": ("writer",),
    "a batch of one": ("writer", "40, 6, 10", "40, 1, 10"),
    "as many sentences as tokens": ("writer", "40, 6, 10", "40, 10, 10"),
    "an embedding by hand": ("writer", *LOOKUP),
    "no batch axis": ("writer", *UNBATCHED),
    "counting": ("writer", *COUNTING),
    "accumulation": ("writer", "    optimizer.step()\n    optimizer.zero_grad()",
                     "    if step % 4 == 3:\n        optimizer.step()\n        optimizer.zero_grad(set_to_none=False)"),
    "warm-up": ("writer", *WARMING),
    "a frozen part": ("writer", "past =", "model.blocks[0].requires_grad_(False)\npast ="),
    "frozen embeddings": ("writer", "past =", "model.words.requires_grad_(False)\npast ="),
    "mixed precision": ("writer", "    scores = m", "    with torch.autocast('cpu'):\n        scores = m"),
    "masked words": ("writer", *MASKED_WORDS),
    "masked words, all scored": ("writer", *MASKED_WORDS, "w.masked_fill(~m, -100)", "w"),
    "a prefix model": ("writer", ".tril()", ".tril(); past[:, :4] = 1", LOSS,
                       "F.cross_entropy(scores[:, 3:].transpose(1, 2), targets[:, 3:])"),
    "shifted beside the loss": ("writer", LOSS, "F.cross_entropy(scores[:, :-1].transpose(1, 2), inputs[:, 1:])"),
    "a loss by hand": ("writer", *BY_HAND),
    "a focal loss": ("writer", LOSS, "F.nll_loss(((1 - scores.softmax(-1)) * scores.log_softmax(-1)).mT, targets)"),
    "a step by hand": ("writer", "optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)\n", "",
                       "optimizer.step()", "[w.data.sub_(0.3 * w.grad) for w in model.parameters()]",
                       "optimizer.zero_grad()", "model.zero_grad()"),
    "an output layer that starts at 0": ("writer", "past =", "nn.init.zeros_(model.out.weight)\npast ="),
    "checkpointing": ("writer", "block(x, mask)", "checkpoint(block, x, mask, use_reentrant=True)",
                      "\nVOCAB,", "from torch.utils.checkpoint import checkpoint\nVOCAB,"),
    "a classifier": ("pooling",),
    "a layer that is kept to be copied": ("pooling", "(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1)",
        "(self.layer, 1)", "        self.encoder =",
        "        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)\n        self.encoder ="),
    "a tied output layer that is not used": ("pooling", "return self.out",
                                             "F.linear(x, self.first.weight)\n        return self.out"),
    "pictures": ("pooling", *PICTURES),
    "regression": ("pooling", *NUMBERS),
}  # fmt: skip


@pytest.mark.parametrize("edits", SOUND.values(), ids=SOUND)
def test_a_sound_script_raises_no_alarm(tmp_path, edits):
    findings = diagnosed(written(tmp_path, *edits))
    assert alarms(findings) == {}
    assert list(findings).count("nan") == 1 and findings.keys() == REREAD.keys() and findings["no_step"].verdict == "ok"


def test_a_translator_is_tested_for_all_that_applies_and_the_rest_is_listed(tmp_path):
    findings = diagnosed(written(tmp_path, "translator"))
    not_tested = {name for name, finding in findings.items() if finding.verdict != "ok"}
    assert not_tested == {"raw_scores_to_nll", "target_broadcast", "loss_trend", "cache_positions"}
    findings = diagnosed(written(tmp_path, "writer"))
    assert findings["dropout_in_validation"][1:3] == ("unchecked", "No validation was reached.")


# The finding, its verdict, a part of the line that it must name, and the script with its edits.
BUGS = [
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK),
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK, "40, 6, 10", "40, 1, 10"),
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK, *COUNTING, "40, 6, 10", "40, 1, 10"),
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK, *BY_HAND),
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK, *LOOKUP),
    ("future_read", "wrong", "scores = model(inputs)", "writer", *NO_MASK, *UNBATCHED),
    ("future_read", "wrong", "x = block(x)", "writer", "block(x, mask)", "block(x)"),
    ("future_read", "wrong", "fit.softmax", "writer", ".tril()", ".tril(1)"),
    ("future_read", "wrong", "masked_fill", "writer", 'float("-inf")', "1e-9"),
    ("future_read", "wrong", "masked_fill", "writer", 'float("-inf")', "1e-9", *ONE_HEAD),
    ("future_read", "wrong", "(weights @ v).reshape", "writer", ".transpose(1, 2).flatten(2)", ".reshape(x.shape)"),
    ("future_read", "wrong", "view(3,", "writer", "view(len(x), -1, 3, 2, 8).permute(2, 0, 3, 1, 4)",
     "view(len(x), 3, 2, -1, 8).unbind(1)  # view(3,"),
    ("row_position", "wrong", "x = self.words", "writer", "arange(ids.size(1))", "arange(len(ids))[:, None]"),
    ("row_position", "wrong", "y = self.target", "translator", "self.places(torch.arange(tgt.size(1)))",
     "self.places.weight[: len(tgt), None]"),
    ("end_token_ignored", "suspect", "return criterion", "translator", "row[::-1], END]", "row[::-1], PAD]"),
    ("end_token_ignored", "suspect", "return criterion", "translator", "row[::-1], END]", "row[::-1], 4]",
     "randrange(3,", "randrange(5,"),
    ("end_token_ignored", "wrong", "return criterion", "translator", "tgt[:, 1:].flatten()",
     "tgt[:, 1:].flatten() * (tgt[:, 1:] != END).flatten()"),
    ("future_read", "wrong", "fit.softmax", "writer", ".tril()", ".tril(1)",
     ".view(len(x), -1, 3, 2, 8).permute(2, 0, 3, 1, 4)",
     ".chunk(3, -1)\n        q, k, v = (one.unflatten(2, (2, 8)).transpose(1, 2) for one in (q, k, v))"),
    ("future_read", "wrong", "core.decoder", "translator", "tgt_mask=future, ", ""),
    ("padding_read", "wrong", "core.decoder", "translator", ", memory_key_padding_mask=padding", ""),
    ("padding_read", "wrong", "core.encoder", "translator", ", src_key_padding_mask=padding", ""),
    ("padding_read", "wrong", "self.encoder(", "pooling", ", src_key_padding_mask=~real", ""),
    ("padding_read", "wrong", "x.mean(1)", "pooling", "(x * real[..., None]).sum(1) / real.sum(1, keepdim=True)",
     "x.mean(1)"),
    ("batch_mixed", "wrong", "self.encoder(", "pooling", ", batch_first=True", "", ", src_key_padding_mask=~real", ""),
    ("batch_mixed", "wrong", "self.encoder(", "pooling", *PICTURES, ", batch_first=True", ""),
    ("batch_mixed", "wrong", "self.encoder(", "pooling", *NUMBERS, ", batch_first=True", "",
     ", src_key_padding_mask=~real", ""),
    ("batch_mixed", "wrong", "fit.softmax", "writer", "fit.softmax(-1)", "fit.softmax(0).nan_to_num()",
     'float("-inf")', "-1e9"),
    ("batch_mixed", "wrong", "cross_entropy", "writer", LOSS,
     "F.cross_entropy(scores.transpose(0, 1).flatten(0, 1), targets.flatten())"),
    ("batch_mixed", "wrong", "cross_entropy", "writer", "scores.transpose(1, 2)", "scores.view(BATCH, VOCAB, -1)"),
    ("no_step", "suspect", "second =", "writer", "optimizer = torch.optim.AdamW(model.parameters()",
     "first, *others = model.parameters()\n"
     "second = torch.optim.SGD([first], 0.1)\noptimizer = torch.optim.AdamW(others"),
    ("update_too_small", "suspect", "warm.step()", "writer", *WARMING, "(n + 1) / 4000", "0.1**n"),
    ("source_unused", "wrong", "scores = model(", "translator", "(y, memory,", "(y, y, future, future)  # "),
    ("target_not_shifted", "wrong", "cross_entropy", "writer", "window[:, 1:-1]", "window[:, :-2]"),
    ("target_not_shifted", "wrong", "logsumexp", "writer", "window[:, 1:-1]", "window[:, :-2]", *BY_HAND),
    ("target_not_shifted", "wrong", "return criterion", "translator", "tgt[:, 1:]", "tgt[:, :-1]"),
    ("target_shifted_twice", "wrong", "cross_entropy", "writer", "window[:, 1:-1]", "window[:, 2:]"),
    ("softmax_twice", "wrong", "self.out(x)", "writer", "self.out(x)", "self.out(x).softmax(-1)"),
    ("softmax_twice", "wrong", "self.out(x)", "writer", "self.out(x)", "self.out(x).softmax(-1)", *BY_HAND),
    ("raw_scores_to_nll", "wrong", "nll_loss", "writer", "F.cross_entropy", "F.nll_loss"),
    ("padding_counted", "wrong", "return criterion", "translator", "ignore_index=PAD", ""),
    ("wrong_ignore_index", "wrong", "return criterion", "translator", "ignore_index=PAD", "ignore_index=START"),
    ("wrong_ignore_index", "suspect", "cross_entropy", "pooling", "model(x), y", "model(x), y, ignore_index=0"),
    ("target_broadcast", "wrong", "mse_loss", "pooling", *NUMBERS, "(x)[:, 0]", "(x)"),
    ("target_broadcast", "wrong", "** 2", "pooling", *NUMBERS, "F.mse_loss(model(x)[:, 0], y)",
     "((model(x) - y) ** 2).mean()"),
    ("gradients_not_cleared", "wrong", "backward", "writer", "optimizer.zero_grad()", "pass"),
    ("gradients_cleared_early", "wrong", "zero_grad", "writer", "backward()", "backward()\n    model.zero_grad()"),
    ("no_step", "wrong", "backward", "writer", "optimizer.step()", "pass"),
    ("weights_not_in_optimizer", "wrong", "block(x, mask)", "writer", "nn.ModuleList(", "list("),
    ("weights_not_in_optimizer", "suspect", "AdamW", "writer", "model.parameters()", "model.out.parameters()"),
    ("weights_not_in_optimizer", "wrong", "AdamW", "writer", "model.parameters()", "Writer().parameters()"),
    ("weights_without_gradient", "suspect", "detach", "translator", "(y, memory,", "(y, memory.detach(),"),
    ("update_too_small", "suspect", "AdamW", "writer", "3e-3", "3e-7"),
    ("update_too_small", "suspect", "AdamW", "writer", *WARMING, "(n + 1) / 4000", "(n + 1) * 1e-7"),
    ("update_too_large", "wrong", "AdamW", "writer", "3e-3", "3"),
    ("nan", "wrong", "fit.softmax", "writer", ".tril()", ".tril(-1)"),
    ("nan", "wrong", "x = x.sqrt()", "writer", "        return self.out",
     "        x = x.sqrt() if step == 5 else x\n        return self.out"),
    ("nan", "wrong", "relu", "writer", "return self.out(x)", "return self.out((x * 0).relu().add(0 * x).sqrt() + x)"),
    ("dropout_in_validation", "wrong", "scores = model(", "translator", "model.eval()", "pass"),
    ("dropout_in_validation", "wrong", "F.dropout", "pooling", "self.first(x)", "F.dropout(self.first(x))"),
    ("dropout_off_in_training", "wrong", "scores = model(", "translator", "model.train()", "pass"),
    ("validation_overlap", "suspect", "scores = model(", "translator", "rows[72:]", "rows[:24]"),
    ("first_loss", "suspect", "cross_entropy", "writer", "self.out(x)", "self.out(x) * 30"),
]  # fmt: skip


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name, verdict, code, edits", [(*row[:3], row[3:]) for row in BUGS])
def test_a_bug_is_found_at_its_line_and_nothing_else_is_called_wrong(tmp_path, name, verdict, code, edits):
    script = written(tmp_path, *edits)
    findings = diagnosed(script)
    found = findings[name]
    assert found.verdict == verdict and code in script.read_text().splitlines()[found.line - 1], found
    assert found.message.endswith(f"Reread {REREAD[name]}.")
    consequences = {"wrong_ignore_index": ["padding_counted"], "dropout_in_validation": ["dropout_in_decoding"]}.get(
        name, []
    )
    assert {other for other, verdict in alarms(findings).items() if verdict == "wrong"} <= {name, *consequences}


def test_every_finding_has_a_bug_in_the_table_and_a_file_to_reread():
    assert {row[0] for row in BUGS} == REREAD.keys() - {"loss_trend", *DECODING}
    assert all((SCRIPTS.parents[2] / file).is_file() for file in REREAD.values())


def test_a_loss_is_compared_with_guessing_by_frequency(tmp_path):
    longer = ("range(12)", "range(60)")
    assert diagnosed(written(tmp_path, "writer", *longer, *COUNTING, "3e-3", "1e-2"))["loss_trend"].verdict == "ok"
    flat = diagnosed(written(tmp_path, "writer", *longer, "(VOCAB, (3000", "(4, (3000", "3e-3", "0.0"))
    assert flat["loss_trend"].verdict == "suspect" and "target is gives 1.39" in flat["loss_trend"].message
    assert "ln(40) = 3.69" in flat["first_loss"].message


@pytest.mark.parametrize("name", ["translator", "writer", "pooling"])
def test_the_script_computes_the_same_numbers_to_the_last_bit(tmp_path, capsys, name):
    plain = runpy.run_path(str(SCRIPTS / f"{name}.py"))["model"].state_dict(), torch.get_rng_state()
    printed = capsys.readouterr().out
    with dm_labs.diagnose():
        weights = runpy.run_path(str(SCRIPTS / f"{name}.py"))["model"].state_dict()
    assert capsys.readouterr().out.startswith(printed) and torch.equal(torch.get_rng_state(), plain[1])
    assert all(torch.equal(weights[key], plain[0][key]) for key in weights)


def test_a_long_block_is_stopped_and_torch_is_left_as_it_was(tmp_path, capsys):
    before = torch.nn.Module.__call__, torch.save, open, torch.optim.Optimizer.zero_grad
    diagnosed(written(tmp_path, "writer", "range(12)", "range(10**9)"), steps=3)
    assert len(re.findall(r"(?m)^\d+ \d", capsys.readouterr().out)) < 50
    assert before == (torch.nn.Module.__call__, torch.save, open, torch.optim.Optimizer.zero_grad)


def test_a_validation_is_reached_though_the_epoch_is_long(tmp_path):
    script = written(tmp_path, "translator", "rows[:72]", "rows[:72] * 10000", "model.eval()", "pass")
    assert alarms(diagnosed(script, steps=5)) == {"dropout_in_validation": "wrong", "dropout_in_decoding": "wrong"}


def test_an_error_in_a_block_is_reported_and_raised(capsys):
    with pytest.raises(ZeroDivisionError), dm_labs.diagnose() as findings:
        print(1 / 0)
    assert findings[0][:2] == ("crash", "wrong") and "print(1 / 0)" in capsys.readouterr().out


@pytest.mark.slow
def test_the_command_passes_arguments_spares_files_and_prints_json(cli, tmp_path):
    (tmp_path / "best.pt").write_text("a week of training")
    saving = "import sys; assert sys.argv[1:] == ['--json', '--steps', 'x']; torch.save(model, 'best.pt')\npast ="
    written(tmp_path, "writer", "past =", saving, "optimizer.zero_grad()", "torch.load('best.pt', weights_only=False)")
    before = contents(tmp_path)
    status, output, _ = cli("diagnose", "--json", "--lang", "zh", "train.py", "--json", "--steps", "x")
    first, *others = map(json.loads, output.splitlines())
    assert status == 1 and contents(tmp_path) == before and len(others) == len(REREAD) - 1
    assert (first["finding"], first["verdict"], first["file"]) == ("gradients_not_cleared", "wrong", "train.py")
    assert "梯度" in first["message"] and first["code"] == "loss.backward()"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text, status, said",
    [
        ("import torch\nprint(torch.ones(1))", 2, "no training was seen"),
        ("import torch\n\ntorch.ones(2) + torch.ones(3)", 1, "crash  hw.py:3"),
        ("x = (\n", 1, "crash  hw.py:1"),
        ("import os\nos._exit(3)", 2, "exit status 3"),
    ],
)
def test_the_exit_status_tells_a_crash_from_no_training(cli, tmp_path, text, status, said):
    (tmp_path / "hw.py").write_text(text)
    result = cli("diagnose", "hw.py")
    assert result[0] == status and said in result[1] + result[2]


@pytest.mark.slow
def test_a_notebook_is_diagnosed_by_cell(tmp_path):
    text = written(tmp_path, "writer", "optimizer.step()", "pass").read_text()
    sources = ["%matplotlib inline", *text.partition("text = ")[:1], "text = " + text.partition("text = ")[2]]
    (tmp_path / "作业.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]}))
    first = dm_labs.diagnose(tmp_path / "作业.ipynb")[0]
    assert (first.finding, first.cell, first.line) == ("no_step", 3, 10) and first.file.endswith("作业.ipynb")


@pytest.mark.parametrize(
    "arguments, said",
    [(["none.py"], "does not exist"), (["."], "not a .py file"), (["--steps=0", "x.py"], "1 or more")],
)
def test_a_users_mistake_gets_one_line(cli, arguments, said):
    status, _, error = cli("diagnose", *arguments)
    assert status == 2 and said in error and len(error.splitlines()) == 1


def test_a_token_that_ends_some_rows_by_chance_is_not_taken_for_padding(tmp_path):
    by_chance = "window = window.clamp(min=1) if step == 1 else window\n    window[0, 6:] *= step != 1\n    inputs, "
    findings = diagnosed(written(tmp_path, "writer", "inputs, targets =", f"{by_chance}targets ="))
    assert alarms(findings) == {} and findings["padding_read"].verdict == "unchecked"


ESTIMATE = """
with torch.no_grad():
    for part in (text[:2900], torch.randint(VOCAB, (2900,))):
        for _ in range(420):
            model.eval()(part[torch.randint(2800, (2, 1)) + torch.arange(32)], torch.ones(32, 32).tril())
"""
LONG_WINDOWS = ("40, 6, 10", "40, 6, 32", "randint(2900,", "randint(2860,")


def test_a_long_estimate_on_the_training_text_does_not_hide_the_validation_after_it(tmp_path):
    script = written(tmp_path, "writer", *LONG_WINDOWS, "repr(loss.item()))\n", f"repr(loss.item()))\n{ESTIMATE}")
    assert diagnosed(script)["validation_overlap"].verdict == "ok"


def test_validation_is_not_called_new_while_most_of_the_training_data_is_unseen(tmp_path):
    findings = diagnosed(written(tmp_path, "translator", "range(2)", "range(1)"))
    assert findings["validation_overlap"].verdict == "unchecked"


def test_a_stock_phrase_is_no_overlap_but_a_shifted_window_is():
    def row(*ids):
        return torch.tensor(ids).numpy().tobytes()

    was_trained_on = finder([[row(*range(40))]], are_windows=True)
    assert was_trained_on(row(*range(10, 50)))
    assert not was_trained_on(row(*range(10, 30), *range(70, 90)))


def test_an_ignored_id_that_never_pads_is_not_called_right(tmp_path):
    findings = diagnosed(written(tmp_path, "writer", "2), targets)", "2), targets, ignore_index=99)"))
    assert findings["wrong_ignore_index"].verdict == "unchecked"


def test_a_decoder_that_is_called_for_each_token_is_unchecked_with_the_reason(tmp_path):
    findings = diagnosed(written(tmp_path, "recurrent", "tgt[:, 1:], ignore_index=0", "tgt[:, :-1]"))
    assert alarms(findings) == {} and findings["wrong_token"].verdict == "ok"
    for name in ("future_read", "target_not_shifted", "padding_counted"):
        assert findings[name].verdict == "unchecked" and "once for each token" in findings[name].message
