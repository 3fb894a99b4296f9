"""Turn a notebook's cell into Python, as IPython would. Every line keeps its number."""

from __future__ import annotations

import builtins
import importlib
import os
import re
import shlex
import textwrap
from typing import NamedTuple

from dm_labs.system.parsing import parse_quietly

IPYTHON_LINE = re.compile(
    r"(?P<indent>[ \t]*)(?P<targets>[\w, ]+=[ \t]*)?"
    r"(?P<command>[%!].+|\?+[\w.]+|[\w.]+\?+|(?:pip|conda|cd|ls|mkdir|cat|run|matplotlib|load_ext)[ \t]+[^=\s].*)"
)  # %matplotlib inline, files = !ls, nn.Linear?, and the usual magics without their %
ONLY_SHOWS = re.compile(
    r"\?.*|.*\?|[%!]? *(matplotlib|load_ext|reload_ext|autoreload|config|pwd|ls|dir|cat|whos?|nvidia-smi)\b.*"
)


class NeedsIPython(Exception):
    """A line that only IPython can run."""


class Line(NamedTuple):
    number: int
    text: str


class WrittenFile(NamedTuple):
    """What a %%writefile cell does."""

    path: str
    mode: str
    text: str

    def write(self) -> None:
        with open(os.path.expanduser(self.path), self.mode, encoding="utf-8") as file:
            file.write(self.text)
        importlib.invalidate_caches()  # a later cell may import it


class Cell(NamedTuple):
    python: str
    skipped: tuple[Line, ...] = ()  # shell commands and magics that may change something, and are not run
    refused: tuple[Line, ...] = ()  # the same, where later lines would surely lack what they define
    writes: WrittenFile | None = None  # then `python` is that file's code, if it is a script, and is not to be run


def offer_ipythons_names(namespace: dict[str, object]) -> None:
    """A notebook has these two without an import."""

    def display(*values: object, **options: object) -> None:
        for value in values:
            print(repr(value))

    def get_ipython() -> None:
        raise NeedsIPython("get_ipython()")

    vars(builtins)["display"] = display
    namespace["get_ipython"] = get_ipython  # not a builtin: libraries would take us for IPython


def read_cell(source: str) -> Cell:
    lines = source.split("\n")
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    magic = re.fullmatch(r"\s*%%(\w+)(.*)", lines[first])
    if magic is None:
        return without_magics(textwrap.dedent(source) if lines[first][:1].isspace() else source)
    name, options = magic.groups()
    body = "\n".join(lines[first + 1 :])
    in_place = "\n" * (first + 1) + body
    if name in ("time", "capture"):
        return read_cell(in_place)
    if name in ("writefile", "file") and (written := written_file(options, body)):
        return Cell(in_place if written.path.endswith(".py") else "", writes=written)
    return Cell("", skipped=(Line(first + 1, lines[first].strip()),))


def written_file(options: str, body: str) -> WrittenFile | None:
    try:
        words = [word.strip("'\"") for word in shlex.split(options, posix=False)]  # a path may have backslashes
    except ValueError:
        return None
    paths = [word for word in words if word not in ("-a", "--append")]
    text = body if body.endswith("\n") else body + "\n"
    return WrittenFile(paths[0], "w" if paths == words else "a", text) if len(paths) == 1 else None


def without_magics(source: str) -> Cell:
    """A line is IPython's only if Python stumbles on it. So one in a string, or `% 2` in brackets, stays as it is."""
    lines = source.split("\n")
    skipped, refused = [], []
    while (number := first_bad_line(lines)) and (found := IPYTHON_LINE.fullmatch(lines[number - 1].rstrip())):
        indent, targets, command = found["indent"], found["targets"] or "", found["command"]
        last = number
        while command.endswith("\\") and last < len(lines):  # it goes on in the next line
            command = command[:-1] + lines[last].strip()
            lines[last] = ""
            last += 1
        python = as_python(command)
        lines[number - 1] = indent + (targets + python if python else "pass")
        if not python and (targets or re.match(r"%?(run|load|store)\b", command)):
            refused.append(Line(number, targets + command))
        elif not python and not ONLY_SHOWS.fullmatch(command):
            skipped.append(Line(number, command))
    return Cell("\n".join(lines), tuple(skipped), tuple(refused))


def as_python(command: str) -> str:
    """The magics that plain Python can do; else nothing."""
    if timed := re.fullmatch(r"%time +(.+)", command):
        return timed[1]
    if folder := re.fullmatch(r"%?cd +(?:-q +)?([^${]+)", command):
        path = folder[1].strip("'\"").replace("\\ ", " ")
        return f"__import__('os').chdir(__import__('os').path.expanduser({path!r}))"
    if folder := re.fullmatch(r"[%!]? *mkdir +(?:-p +)?([\w./][\w./-]*)", command):
        return f"__import__('os').makedirs({folder[1]!r}, exist_ok=True)"
    if variable := re.fullmatch(r"%(?:set_)?env +(\w+) *[= ] *([^${]*)", command):
        return f"__import__('os').environ[{variable[1]!r}] = {variable[2]!r}"
    return ""


def first_bad_line(lines: list[str]) -> int:
    """Its number from 1, or 0."""
    try:
        parse_quietly("\n".join(lines))
    except SyntaxError as error:
        return min(error.lineno or 0, len(lines))
    return 0
