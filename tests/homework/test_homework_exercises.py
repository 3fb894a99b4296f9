"""The exercises, and the worked answers in docs/homework.md."""

import shlex
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from homework_samples import TAUGHT, edit, lesson, pieces_with, results_for

import dm_labs
from dm02_encoder_element import attention, subsequent_mask
from dm_labs.homework.classroom.exercises import exercises_command, hints
from dm_labs.homework.course.scripts import EXERCISE_MARK
from dm_labs.homework.pieces import LESSON_MODULES, LESSONS_FOLDER
from dm_labs.system.errors import LabError


def test_the_exercises_start_red_and_turn_green_lesson_by_lesson(tmp_path):
    assert exercises_command(str(tmp_path)) == 0
    for done, module in enumerate([*LESSON_MODULES, None]):
        results = results_for(tmp_path)
        written = [name for name, piece in TAUGHT.items() if piece.module in LESSON_MODULES[:done]]
        assert pieces_with(results, "ok") == written
        assert pieces_with(results, "unwritten") == list(TAUGHT)[len(written) :]
        if module:
            (tmp_path / f"{module}.py").write_text(lesson(done + 1).split("\nif __name__")[0], encoding="utf-8")


def test_a_later_piece_turns_green_before_the_ones_that_it_is_built_on(tmp_path):
    exercises_command(str(tmp_path))
    (tmp_path / "dm06_decoder_layer.py").write_text(lesson(6), encoding="utf-8")
    assert pieces_with(results_for(tmp_path), "ok", "wrong", "unchecked", "differs") == ["DecoderLayer"]


def test_a_piece_stays_unwritten_until_its_last_blank_is_filled(tmp_path):
    exercises_command(str(tmp_path))
    blank = 'raise NotImplementedError("MultiHeadAttention.forward")'
    file = edit(tmp_path, "MultiHeadAttention", blank, "return self.split_heads(query)")
    result = results_for(file)["MultiHeadAttention"]
    line = int(result.message.split(":")[1])
    assert result.verdict == "unwritten" and "split_heads" in file.read_text(encoding="utf-8").split("\n")[line - 1]


def test_the_exercises_keep_docstrings_and_shapes_but_not_the_answers(tmp_path):
    exercises_command(str(tmp_path))
    text = "".join(file.read_text(encoding="utf-8") for file in tmp_path.iterdir())
    assert "Mix the values by how well each key fits each query" in text
    assert "# scores -> [..., queries, keys]" in text
    for answer in ("key.transpose(-2, -1)", "torch.sin(angle)", ".tril()", "F.log_softmax", "copy.deepcopy(module)"):
        assert answer not in text and any(answer in lesson(number) for number in range(1, 10))


@pytest.mark.parametrize(
    "old, new, failed",
    [
        ("", "", []),
        ("self.attn = weights.detach()", "pass", ["dm02_encoder_element.py"]),
        ("self.attn = weights.detach()", "self.attn = weights", []),
    ],
)
def test_an_exercise_that_passes_also_runs(tmp_path, monkeypatch, old, new, failed):
    monkeypatch.chdir(tmp_path)
    exercises_command(".")
    for number, module in enumerate(LESSON_MODULES[:2], start=1):
        given = (tmp_path / f"{module}.py").read_text(encoding="utf-8")
        answer = lesson(number).replace(old, new).split("\nif __name__")[0]
        (tmp_path / f"{module}.py").write_text(answer + given[given.index("\n# Once the pieces") :], encoding="utf-8")
    assert pieces_with(results_for(tmp_path), "wrong") == failed


@pytest.mark.parametrize("lessons, blank", [(2, [2]), ([4, 2, 3], [2, 3, 4]), ([1, 3], [1, 3])])
def test_only_the_chosen_lessons_are_blank_and_the_earlier_ones_are_whole(tmp_path, lessons, blank):
    dm_labs.exercises(tmp_path, lessons=lessons, lang="en")
    texts = [file.read_text(encoding="utf-8") for file in sorted(tmp_path.iterdir())]
    assert len(texts) == blank[-1]
    for number, text in enumerate(texts, start=1):
        assert "TODO" in text if number in blank else text == lesson(number)


def test_the_next_week_keeps_the_last_weeks_work_and_checks_only_the_lessons_so_far(tmp_path, cli):
    cli("exercises", str(tmp_path / "work"), "--lessons", "2")
    mine = lesson(2) + "# mine\n"
    (tmp_path / "work" / "dm02_encoder_element.py").write_text(mine, encoding="utf-8")
    cli("exercises", str(tmp_path / "work"), "--lessons", "3")
    assert (tmp_path / "work" / "dm02_encoder_element.py").read_text(encoding="utf-8") == mine
    results = results_for(tmp_path / "work")
    assert [piece for piece in results if results[piece].verdict != "ok"] == ["SublayerConnection"]


@pytest.mark.parametrize("lessons", [[], [0], [2, 10], ["2"]])
def test_a_lesson_that_does_not_exist_is_the_users_mistake(tmp_path, lessons):
    with pytest.raises(LabError, match="from 1 to 9"):
        exercises_command(str(tmp_path / "work"), lessons)
    assert not (tmp_path / "work").exists()


def test_every_hint_is_shown_in_an_exercise(tmp_path):
    exercises_command(str(tmp_path))
    text = "".join(file.read_text(encoding="utf-8") for file in sorted(tmp_path.iterdir()))
    for name, lines in hints().items():
        blank = text.split(f'raise NotImplementedError("{name}")')[0].split("TODO")[-1]
        assert all(f"# {line}\n" in blank for line in lines), name


def test_the_hint_works_from_inside_the_exercises_folder(tmp_path, capsys):
    exercises_command(str(tmp_path))
    hint = [word.strip('"') for word in shlex.split(capsys.readouterr().out.splitlines()[-1], posix=False)]
    done = subprocess.run([sys.executable, *hint[1:]], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Next: write Embedding" in done.stdout


def test_a_students_work_is_never_overwritten(tmp_path, capsys):
    (tmp_path / "dm01_input.py").write_text("mine")
    exercises_command(str(tmp_path))
    assert (tmp_path / "dm01_input.py").read_text() == "mine"
    assert len(list(tmp_path.iterdir())) == 9 and "kept" in capsys.readouterr().out


def test_a_file_in_the_place_of_the_folder_is_the_users_mistake(tmp_path):
    (tmp_path / "work").touch()
    with pytest.raises(LabError, match="is a file"):
        exercises_command(str(tmp_path / "work"))


def assert_in_the_docs(*columns):
    """Each row of the columns is a row of a table."""
    page = (LESSONS_FOLDER / "docs" / "homework.md").read_text(encoding="utf-8")
    for row in zip(*columns):
        cells = [", ".join(f"{number + 0.0:.4f}" for number in cell.flatten().tolist()) for cell in row]
        assert " | ".join(cells) + " |" in page


def test_the_worked_attention_has_the_right_numbers():
    q = torch.tensor([[1.0, 0], [0, 1], [1, 1], [0, 0]])
    k = torch.tensor([[1.0, 0], [0, 1], [0, 0], [1, 1]])
    output, weights = attention(q, k, torch.arange(1.0, 9).reshape(4, 2))
    assert_in_the_docs(q @ k.T / 2**0.5, weights, output)


def test_the_worked_causal_mask_has_the_right_numbers():
    zeros, values = torch.zeros(1, 3, 1), torch.tensor([[[1.0], [2], [6]]])
    output, weights = attention(zeros, zeros, values, subsequent_mask(3))
    upside_down, _ = attention(zeros, zeros, values, subsequent_mask(3).transpose(1, 2))
    assert_in_the_docs(weights[0], output[0], upside_down[0])


def test_the_worked_swiglu_has_the_right_numbers():
    x = torch.tensor([1.0, -1])
    gate, content = x @ torch.tensor([[1.0, 0], [0, 2]]), x @ torch.tensor([[3.0, 1], [1, 2]])
    hidden = F.silu(gate) * content
    for step in (gate, F.silu(gate), content, hidden, hidden @ torch.tensor([[1.0, 0], [1, 1]])):
        assert_in_the_docs([step])


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece, old, new, said",
    [
        ("padding_mask", ".unsqueeze(-2)", "", "three axes"),
        ("subsequent_mask", "dtype=torch.bool, ", "", "bool"),
        ("attention", "kept @ value, weights", "kept @ value", "two tensors"),
        ("MultiHeadAttention", "self.merge_heads(context))", "self.merge_heads(context)), weights", "only the output"),
    ],
)
def test_a_piece_that_returns_what_the_later_lessons_cannot_use_is_the_one_that_is_wrong(
    tmp_path, piece, old, new, said
):
    for number, module in enumerate(LESSON_MODULES[:3], start=1):
        text = lesson(number).replace("\nif __name__ ==", f"\n{EXERCISE_MARK}\nif __name__ ==")
        (tmp_path / f"{module}.py").write_text(text if number > 1 else lesson(1), encoding="utf-8")
    edit(tmp_path, piece, old, new)
    results = results_for(tmp_path)
    assert pieces_with(results, "wrong") == [piece] and said in results[piece].message
