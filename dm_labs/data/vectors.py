"""Read word vectors from a GloVe or fastText text file, a line at a time."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Container, Iterator

import torch

from dm_labs.data.sources import opened
from dm_labs.system.console import say
from dm_labs.system.errors import LabError


def entries(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's number, word and numbers."""
    width = 0
    with opened(path) as file:
        for number, raw in enumerate(file, start=1):
            cells = raw.decode("utf-8-sig", "replace").replace("\t", " ").strip(" \r\n").split(" ")
            if cells == [""] or (not width and len(cells) == 2 and all(map(str.isdigit, cells))):
                continue  # a blank line, or fastText's "count width"
            width = width or len(cells) - 1
            # A few of GloVe's words contain spaces. A decimal there is one number too many.
            if width < 2 or len(cells) <= width or (len(cells) > width + 1 and re.fullmatch(r"-?\d+\.\d+", cells[1])):
                raise bad_line(path, number)
            yield number, " ".join(cells[:-width]), cells[-width:]


def bad_line(path: Path, number: int) -> LabError:
    return LabError(
        f"{path}, line {number}: expected a word and its numbers, equally many on each line. "
        "--vectors takes a UTF-8 text file (.txt or .vec), not a .bin or .zip"
    )


def as_vector(path: Path, number: int, cells: list[str]) -> torch.Tensor:
    try:
        vector = torch.tensor([float(cell) for cell in cells])
    except ValueError:
        raise bad_line(path, number) from None
    if not vector.isfinite().all():
        raise bad_line(path, number)
    return vector


def vector_width(path: Path) -> int:
    for number, _, cells in entries(path):
        return len(as_vector(path, number, cells))
    raise LabError(f"{path} is empty")


def read_vectors(path: Path, wanted: Container[str]) -> dict[str, torch.Tensor]:
    """The vectors of the wanted lower-case words. A word's own entry wins over a capitalised one."""
    vectors = {}
    for number, word, cells in entries(path):
        if word in wanted or (word.lower() in wanted and word.lower() not in vectors):
            vectors[word.lower()] = as_vector(path, number, cells)
    if not vectors:
        raise LabError(f"{path} has a vector for none of the training data's words")
    say(f"{path}: vectors for {len(vectors):,} of the vocabulary's words")
    return vectors
