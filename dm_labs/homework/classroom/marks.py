"""Turn each student's findings into marks, and the class's into a table and a summary."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Mapping, NamedTuple, Sequence

from dm_labs.homework.findings import VERDICTS, Finding, at, place
from dm_labs.homework.language import tr
from dm_labs.homework.pieces import BY_NAME, piece_called
from dm_labs.system.console import some
from dm_labs.system.errors import LabError

OUTCOMES = ("passed", "failed", "copied", "unchecked")  # each marked piece has one


class Grade(NamedTuple):
    student: str
    results: list[Finding]
    worth: dict[str, float]  # the pieces that are marked, and the points for each

    def counted(self, piece: str) -> list[Finding]:
        """The student's versions of it. A copy counts only if they have none of their own."""
        versions = [one for one in self.results if one.piece == piece]
        return [one for one in versions if not one.copied] or versions

    def verdict(self, piece: str) -> str:
        """The worst, if the student wrote the piece more than once. Empty if they have none."""
        return max((one.verdict for one in self.counted(piece)), key=VERDICTS.index, default="")

    def copied(self, piece: str) -> str:
        return max((one.copied for one in self.counted(piece)), default="")

    def outcome(self, piece: str) -> str:
        if self.verdict(piece) in ("wrong", "unwritten"):
            return "failed"
        return "copied" if self.copied(piece) else "unchecked" if self.verdict(piece) == "unchecked" else "passed"

    def problems_with_files(self) -> list[Finding]:
        """Such as a syntax error, or a demo that crashes. They cost no points."""
        return [one for one in self.results if one.failed and one.piece not in BY_NAME]

    def total(self, outcome: str) -> float:
        return tidy(sum(points for piece, points in self.worth.items() if self.outcome(piece) == outcome))

    @property
    def points(self) -> float:
        return self.total("passed")

    @property
    def unchecked_points(self) -> float:
        """Neither earned nor lost: the teacher decides."""
        return self.total("unchecked")


def tidy(points: float) -> float:
    """30 for 30.0, and 0.3 for 0.1 + 0.2."""
    return int(points) if points == int(points) else round(points, 6)


def points_for(require: str | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    """From words such as attention=30, or a dictionary. A bare name is worth one point."""
    if isinstance(require, Mapping):
        require = [f"{name}={points}" for name, points in require.items()]
    worth: dict[str, float] = {}
    for word in require.split() if isinstance(require, str) else map(str, require):
        name, equals, number = word.partition("=")
        piece = BY_NAME.get(name) or piece_called(name)
        if piece is None:
            pieces = ", ".join(BY_NAME)
            raise LabError(
                tr("--require {name}: there is no such piece. Choose from {pieces}", name=word, pieces=pieces)
            )
        try:
            points = float(number) if equals else 1.0
        except ValueError:
            points = math.nan
        if not 0 <= points < math.inf:
            raise LabError(
                tr("--require {name}: the points must be a number, 0 or more, as in attention=30", name=word)
            )
        if worth.setdefault(piece.name, points) != points:
            raise LabError(tr("--require names {piece} twice, with different points", piece=piece.name))
    return worth


def points_line(one: Grade) -> str:
    lines = [tr("Points: {points} of {most}.", points=one.points, most=tidy(sum(one.worth.values())))]
    if one.unchecked_points:
        lines.append(tr("Your teacher decides on {points} more, for what is unchecked.", points=one.unchecked_points))
    if one.total("copied"):
        lines.append(tr("A piece that is the course's code, or only calls torch's, earns none."))
    return " ".join(lines)


def table(grades: list[Grade]) -> list[list[object]]:
    """A column for each piece that is marked for anyone."""
    pieces = [piece for piece in BY_NAME if any(piece in one.worth for one in grades)]
    rows: list[list[object]] = [["student", *pieces, *OUTCOMES, "points", "unchecked_points", "notes"]]
    for one in grades:
        cells = [one.verdict(p) + (f" (copied: {one.copied(p)})" if one.copied(p) else "") for p in pieces]
        counts = Counter(map(one.outcome, one.worth))
        notes = " ".join(result.message for result in one.results if result.piece not in BY_NAME)[:1000]
        rows.append(
            [one.student, *cells, *(counts[kind] for kind in OUTCOMES), one.points, one.unchecked_points, notes]
        )
    return rows


def summary(grades: list[Grade]) -> str:
    def students_with(outcome: str) -> list[str]:
        return [one.student for one in grades if outcome in map(one.outcome, one.worth)]

    broken = [one.student for one in grades if one.problems_with_files()]
    failed = len({*students_with("failed"), *broken})
    lines = [tr("{count} submissions; {failed} with something wrong or unwritten.", count=len(grades), failed=failed)]
    if students := [one.student for one in grades if not one.worth] + students_with("unchecked"):
        names = some(students, 20)
        lines.append(tr("To mark by hand, as an unchecked piece earns no points: {students}", students=names))
    if students := students_with("copied"):
        names = some(students, 20)
        lines.append(
            tr("With a piece that is the course's or torch's, and earns no points: {students}", students=names)
        )
    if bugs := commonest_bugs(grades):
        lines += ["", tr("The most common bugs, by number of students:"), *bugs]
    return "\n".join(lines)


def commonest_bugs(grades: list[Grade]) -> list[str]:
    """In the marked pieces, and in whole files. Two messages tell of one bug if only places and decimals differ."""
    bugs: dict[str, list[str]] = {}  # a kind of bug -> each student's wording of it
    for one in grades:
        found = [result for piece in one.worth for result in one.counted(piece)] + one.problems_with_files()
        texts = [without_place(result) for result in found if result.verdict == "wrong"]
        for kind, text in {re.sub(r"-?\d+\.\d+", "", text): text for text in texts}.items():
            bugs.setdefault(kind, []).append(text)
    return [f"{len(texts):>4}  {texts[0]}" for texts in sorted(bugs.values(), key=len, reverse=True)[:10]]


def without_place(result: Finding) -> str:
    places = [re.escape(at(place(result.file, "\0", cell), "")).replace("\0", r"\d+") for cell in (None, "\0")]
    message = re.sub("|".join(places), "", result.message)
    return at(result.piece, message) if result.piece in BY_NAME else message
