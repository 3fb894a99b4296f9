"""The `exercises` command: the lessons' own text, with the core bodies taken out."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from dm_labs.homework.course.scripts import EXERCISE_MARK, core_bodies, definitions_in, script_text
from dm_labs.homework.language import LANGUAGE, tr
from dm_labs.homework.pieces import BY_NAME, LESSON_MODULES, LESSONS_FOLDER
from dm_labs.system.console import answer, quoted
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path

NUMBERS = range(1, len(LESSON_MODULES) + 1)


def exercises_command(directory: str, lessons: Sequence[int] | None = None) -> int:
    """Write those lessons with blanks, and the earlier ones whole. A file that is already there is left as it is."""
    lessons = NUMBERS if lessons is None else lessons
    if not lessons or any(number not in NUMBERS for number in lessons):
        raise LabError(tr("--lessons takes numbers from 1 to 9, such as --lessons 2 or --lessons 3 4 5"))
    folder = user_path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, module in enumerate(LESSON_MODULES[: max(lessons)], start=1):
            path = folder / f"{module}.py"
            lesson = script_text(module, LANGUAGE.get())
            text = exercise_from(lesson) if number in lessons else lesson
            try:
                with open(path, "x", encoding="utf-8") as file:
                    file.write(text)
            except FileExistsError:
                answer(tr("kept   {path} (already there)", path=path))
            else:
                is_blank = number in lessons
                answer(tr("wrote  {path}", path=path) if is_blank else tr("wrote  {path} (no blanks)", path=path))
    except FileExistsError:
        raise LabError(tr("{directory} is a file: name a folder for the exercises", directory=directory)) from None
    except OSError as error:
        raise LabError(
            tr("cannot write the exercises: {path}: {cause}", path=error.filename or directory, cause=error.strerror)
        ) from None
    first = LESSON_MODULES[min(lessons) - 1]
    answer("\n" + tr("Fill in each TODO, starting in {first}.py. To see how far you are:", first=first))
    answer(f"    python -m dm_labs check {quoted(folder)}")
    answer(tr("Or, from inside that folder:"))
    answer(f"    python {quoted(LESSONS_FOLDER / 'dm_labs')} check .")
    return 0


def hints() -> dict[str, list[str]]:
    """What the demos and the later lessons need of a piece, beyond what its docstring and its shapes say."""
    return {
        "Embedding.forward": [tr("Look the ids up with self.look_up, then follow the formula at the top.")],
        "PositionEncoding.__init__": [
            tr("Make a tensor called pe, with the formula at the top. The last line saves it.")
        ],
        "PositionEncoding.forward": [
            tr("Use as many rows of self.pe as x has tokens, and end with self.dropout."),
            tr("Raise a ValueError if the table has too few rows."),
        ],
        "padding_mask": [tr("Return a bool tensor: the demos join masks with &.")],
        "subsequent_mask": [tr("Return a bool tensor: the demos join masks with &."), tr("Make it on `device`.")],
        "attention": [
            tr("Count axes from the end: the demos pass tensors with two axes, and with four."),
            tr("mask may be None. If not, it is broadcast against the scores, and 0 or False hides a key."),
            tr("dropout may be None. If not, it is a module: call it on the weights before you mix the values."),
            tr("Return two tensors: the mix, then the weights."),
        ],
        "MultiHeadAttention.forward": [
            tr("Project query, key and value, and split each into heads. That gives the shapes below."),
            tr("There may be more keys than queries, or fewer."),
            tr("mask may be None. If not, give `attention` self.align_mask(mask, batch, queries, keys)."),
            tr("Keep the weights as self.attn = weights.detach(): the demos read them. Return only the output."),
        ],
        "MultiHeadAttention.merge_heads": [tr("Swap two axes first, then reshape.")],
        "LayerNorm.forward": [tr("Work along the last axis: the demos also pass an x with only one or two axes.")],
        "clones": [tr("Return an nn.ModuleList. copy.deepcopy copies a module with its parameters.")],
        "SublayerConnection.forward": [
            tr("Write both formulas from the top: the demo tries both values of norm_first.")
        ],
        "EncoderLayer.forward": [tr("Call self.sublayer[i](x, f), where f takes one argument. mask may be None.")],
        "DecoderLayer.forward": [tr("Call self.sublayer[i](x, f), where f takes one argument. Use both attentions.")],
        "EncoderDecoder.forward": [tr("Return log-probabilities: encode, decode, then apply self.generator.")],
        "make_model": [
            tr("Return an EncoderDecoder. Each embed is an nn.Sequential of an Embedding and a PositionEncoding."),
            tr("Give each attention an object of its own, and pass dropout and norm_first on."),
        ],
    }


def exercise_from(lesson: str) -> str:
    """Replace each core body with its hints, its shapes and a `raise NotImplementedError`."""
    lines = lesson.split("\n")
    bodies = [body for node in definitions_in(lesson) if node.name in BY_NAME for body in core_bodies(node)]
    for name, body in reversed(bodies):
        start = body[0].lineno - 1
        end = body[-1].end_lineno
        while lines[start - 1].strip().startswith("#") or not lines[start - 1].strip():
            start -= 1
        blank = [
            tr("# TODO: write this."),
            *(f"# {hint}" for hint in hints().get(name, [])),
            *shape_hints(lines[start:end]),
            f'raise NotImplementedError("{name}")',
        ]
        lines[start:end] = [" " * body[0].col_offset + line for line in blank]
    return "\n".join(lines).replace("\nif __name__ ==", f"\n{EXERCISE_MARK}\nif __name__ ==")


def shape_hints(lines: list[str]) -> Iterator[str]:
    """`scores = ...  # [queries, keys]` becomes `# scores -> [queries, keys]`: the shape to make, not the one given."""
    for line in lines:
        match = re.match(r"\s*(return\b|[\w.]+(?= = )).*?  # (\[.*)", line)
        if match:
            yield f"# {match.group(1)} -> {match.group(2)}"
