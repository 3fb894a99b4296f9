"""`diagnose` ends any training loop early and runs the script to its end, without hanging or blaming it for that."""

import ast
import json

import pytest
import torch
from diagnose_helpers import alarms, by_name, diagnosed, written
from lab_helpers import contents

import dm_labs
from dm_labs.homework.diagnosing import pacing
from dm_labs.homework.diagnosing.pacing import Pace, last_turns
from dm_labs.homework.running.loops import Loops, compile_with_loops

pytestmark = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")
FIRST_POSITION = ("scores[:, -1]", "scores[:, 0]")


def run_paced(text):
    """`step()` stands for a backward pass and `predict()` for a forward pass, without any model."""

    def stop():
        raise SystemExit

    def predict():
        pace.inputs += 1

    def step():
        pace.count_pass(pace.passes + 1)
        pace.was_validated = True

    pace = Pace(3, stop)
    names = {"step": step, "predict": predict}
    with pace.pacing(), pace.unattended():
        exec(compile_with_loops(text, "<loops>"), names)
    return pace, names


@pytest.mark.parametrize(
    "text",
    [
        "for n in range(10**9): step()",
        "while True: step()",
        "n = 0\nwhile n < 10**9:\n    for _ in range(10**9): step(); n += 1",
        "import itertools\nfor n, _ in enumerate(itertools.count()): step()",
        "[step() for _ in range(10**9)]",
        "def main():\n    def batches():\n        while True: yield print()\n    for _ in batches(): step()\nmain()",
    ],
)
def test_a_training_loop_of_any_form_is_ended_and_the_script_goes_on(text):
    pace, names = run_paced(f"{text}\nwent_on = True")
    assert names["went_on"] and 3 <= pace.passes < 20


def test_an_endless_evaluation_is_ended_but_a_loop_without_the_model_is_not(monkeypatch):
    monkeypatch.setattr(pacing, "LOOP_SECONDS", -1)
    pace, names = run_paced("while True: step()\nwhile True: predict()\nwords = [str(n) for n in range(99)]")
    assert pace.inputs == pacing.SHORT_LOOP and len(names["words"]) == 99


def test_a_range_still_gets_a_round_turn_and_its_last():
    assert last_turns(range(5000), 99) == [3999, 4000, 4999]
    assert last_turns(range(1, 51), 3) == [50]
    assert last_turns(range(5), 4) == last_turns([1, 2, 3], 1) == []


def test_only_a_call_after_the_early_end_is_skipped_and_the_scripts_own_handler_comes_first():
    with pytest.raises(ValueError):
        run_paced("int('x')")
    pace, names = run_paced("while True: step()\nint('x')\ntry: int('y')\nexcept ValueError: caught = True")
    assert len(pace.skipped) == 1 and names["caught"]


def test_input_is_answered_twice_and_then_the_script_is_stopped(capsys):
    with pytest.raises(SystemExit):
        run_paced("step()\nwhile True: print(input('> '))")
    assert capsys.readouterr().out.splitlines() == list(pacing.TYPED)


def test_compiled_loops_compute_the_same_and_keep_their_lines():
    text = "found = []\nwhile len(found) < 9:\n    found.append(0)\n    if len(found) % 2: continue\n"
    text += "    for n in range(3):\n        found.append(n)\n    else:\n        found.append(7)\n"
    plain, ours = {}, {}
    exec(compile(ast.parse(text), "<plain>", "exec"), plain)
    with Loops().installed(), pytest.raises(ZeroDivisionError) as raised:
        exec(compile_with_loops(text + "print(1 / 0)", "<loops>"), ours)
    assert ours["found"] == plain["found"] and raised.traceback[-1].lineno + 1 == 9


@pytest.mark.slow
def test_a_module_is_run_to_its_decoding_past_a_plot_that_needs_every_epoch(cli, tmp_path):
    package = tmp_path / "homework"
    package.mkdir()
    ending = (
        "from .saving import save\nsave(model)\nprint(torch.ones(10**6) @ torch.ones(3))\n"
        "model = GPT()\nmodel.load_state_dict(torch.load('best.pt'))\nmodel.eval()\n"
        "input()\ncomplete(model)\nlast = [][0]\n"
    )
    written(
        package,
        "completer",
        "range(3)",
        "range(10**9)",
        "model(ids)",
        "model(ids, start=1)",
        "model.eval()\nprint(complete(model))\n",
        ending,
    )
    (package / "saving.py").write_text("import torch\ndef save(model): torch.save(model.state_dict(), 'best.pt')")
    (tmp_path / "best.pt").write_text("a week of training")
    before = contents(tmp_path)
    status, output, notes = cli("diagnose", "--json", "--steps", "3", "-m", "homework.train")
    found = [one for one in map(json.loads, output.splitlines()) if one["verdict"] in ("wrong", "suspect")]
    assert [(one["finding"], one["file"]) for one in found] == [("decoding_differs", "homework/train.py")]
    assert status == 0 and contents(tmp_path) == before
    assert notes.count("may be our doing") == 2 and "IndexError" in notes


@pytest.mark.slow
def test_a_script_that_only_decodes_gets_a_report(cli, tmp_path):
    written(tmp_path, "completer", "range(3)", "range(0)", *FIRST_POSITION)
    status, output, _ = cli("diagnose", "train.py")
    assert status == 1 and "wrong_position  train.py:" in output and "1 wrong, 0 suspect" in output


@pytest.mark.slow
def test_a_script_that_waits_for_ever_after_its_training_gets_its_report(tmp_path):
    impatient = "from dm_labs.homework.diagnosing import pacing\npacing.LAST_SECONDS = pacing.GRACE_SECONDS = 0\n"
    waiting = f"complete(model)\n{impatient}import threading\nthreading.Event().wait()"
    script = written(tmp_path, "completer", *FIRST_POSITION, "print(complete(model))", waiting)
    assert alarms(by_name(dm_labs.diagnose(script, steps=2))) == {"wrong_position": "wrong"}


def test_a_module_that_does_not_exist_gets_one_line(cli):
    status, _, error = cli("diagnose", "-m", "no.such")
    assert status == 2 and "no module no.such" in error and len(error.splitlines()) == 1


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="needs no GPU")
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_that_is_missing_gets_the_fix_in_words(device):
    with pytest.raises((AssertionError, RuntimeError)), dm_labs.diagnose() as findings:
        torch.ones(1).to(device)
    assert findings[0].finding == "crash" and ".to(device)" in findings[0].message


def test_our_own_tensors_ignore_a_default_device(tmp_path):
    """The script keeps to the CPU. Any tensor that we made on the default device would have no numbers."""
    script = written(
        tmp_path, "completer", "for _step", "batch = sentences()\ntorch.set_default_device('meta')\nfor _step",
        "    batch = sentences()\n", "", "arange(ids.size(1))", "arange(ids.size(1), device='cpu')",
        "torch.bool", "torch.bool, device='cpu'", "23]]", "23]], device='cpu'", "AdamW", "SGD", *FIRST_POSITION,
    )  # fmt: skip
    try:
        findings = diagnosed(script)
    finally:
        torch.set_default_device(None)
    assert alarms(findings) == {"wrong_position": "wrong"}
    assert {findings[name].verdict for name in ("future_read", "row_position", "no_step", "start_token")} == {"ok"}


def test_data_parallel_is_kept_to_one_device_where_it_can_be_observed():
    model = torch.nn.DataParallel(torch.nn.Linear(2, 2))
    model.device_ids, model.src_device_obj, used = [0, 1], torch.device("cpu"), []
    model.scatter = lambda inputs, keywords, devices: (used.append(devices) or [inputs], [keywords])
    with dm_labs.diagnose():
        model(torch.ones(4, 2))
    assert used == [[0]] and model.device_ids == [0, 1]


def test_what_an_epoch_does_every_500_batches_is_still_reached():
    text = "for n, _ in enumerate([0] * 4000):\n    step()\n    if (n + 1) % 500 == 0: decoded = True"
    pace, names = run_paced(text)
    assert names["decoded"] and pace.passes < 10


def test_a_loader_that_is_read_with_next_is_not_ended_under_the_script(tmp_path):
    batches = "batches = iter(torch.utils.data.DataLoader(range(10**6)))\nfor _step in range(9):\n    next(batches)"
    findings = diagnosed(written(tmp_path, "completer", "for _step in range(3):", batches, *FIRST_POSITION), steps=2)
    assert alarms(findings) == {"wrong_position": "wrong"}
