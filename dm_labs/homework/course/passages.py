"""Cut a lesson or a project into passages, and find their Chinese. zh/, the notebooks and the exercises use it.

chinese/NAME.md has each translation under a mark made from its English, so a change in the English leaves it unused.
"""

from __future__ import annotations

import ast
import hashlib
import io
import re
import textwrap
import tokenize
import unicodedata
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from dm_labs.homework.language import CHINESE

Translate = Callable[[str], str]  # from an English passage to its Chinese
LINE_WIDTH = 110
STRING = re.compile(r"""(f?)(["'])((?:\\n| )*)((?:\\.|[^\\])*?)\2""")  # its f, quote, opening blanks, and words
# A string is for Python or a library, not for the reader, if it goes to one of these functions or keywords.
NOT_FOR_READERS = {
    "Path",
    "glob",
    "register_buffer",
    "save_figure",
    "action",
    "aspect",
    "cmap",
    "color",
    "ha",
    "loc",
    "va",
}
PRINT_LINE = '    print(f"{label:<35} {value}")'
PRINT_CHINESE_LINE = """\
    width = 35 - sum(not character.isascii() for character in label)  # 一个汉字占两列，所以要少补一个空格
    print(f"{label:<{width}} {value}")"""


class Edit(NamedTuple):
    """The text that replaces code[start:end]."""

    start: int
    end: int
    text: str


def paragraphs(script: str) -> list[str]:
    """Those of the opening docstring. An indented one is a formula or an example."""
    return (ast.get_docstring(ast.parse(script), clean=False) or "").strip().split("\n\n")


def words_in(code: str) -> str:
    """What some code says in English: its comments, docstrings and printed titles, less those that are only shapes."""
    tokens = tokenize.generate_tokens(io.StringIO(code + "\n").readline)
    found = [token.string.lstrip("# ") for token in tokens if token.type == tokenize.COMMENT]
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            found.append(ast.get_docstring(node) or "")
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("print", "show") and node.args:
            parts = node.args[0].values if isinstance(node.args[0], ast.JoinedStr) else node.args[:1]
            found.append("".join(str(part.value) for part in parts if isinstance(part, ast.Constant)))
    return "\n".join(text.strip() for text in found if re.search("[a-z]{3}", re.sub(r"\[.*?\]", "", text)))


def mark(english: str) -> str:
    words = english.split()
    digest = hashlib.sha256(" ".join(words).encode()).hexdigest()[:6]
    return f"<!-- {digest} {' '.join(re.findall('[A-Za-z0-9_]+', english)[:6])} -->"


def by_mark(path: Path) -> dict[str, str]:
    _, *parts = re.split(r"(?m)^(<!-- [0-9a-f]{6} .*-->)$", path.read_text(encoding="utf-8"))
    return dict(zip(parts[::2], map(str.strip, parts[1::2])))


def translations(name: str) -> dict[str, str]:
    return by_mark(CHINESE / f"{name}.md")


def chinese_script(script: str, translate: Translate) -> str:
    """A whole lesson, or project 0, for a folder that has the other Chinese lessons."""
    opening = "\n\n".join(chinese_paragraph(text, translate) for text in paragraphs(script))
    opening = re.sub(r"python -m dm_projects\.(\w+)", r"python \1.py", opening)
    code = script.split('"""', 2)[2]
    code = re.sub(r"if not __package__:.*\n.*\n\n", "", code)  # in that folder, the lessons are not one folder up
    code = code if "sys." in code else code.replace("import sys\n", "")
    code = chinese_code(code, translate, figures=True)

    main = '\nif __name__ == "__main__":\n'
    code = code.replace(main, f"{main}    set_up_chinese()\n")
    if "\ndef show(" in code:  # lesson 1, which has the helpers of all the lessons
        helpers = (CHINESE / "set_up.py").read_text(encoding="utf-8")
        code = code.replace("\ndef show(", helpers[helpers.index("\ndef ") :] + "\n\ndef show(")
    else:
        names = "in_figure, set_up_chinese" if "in_figure(" in code else "set_up_chinese"
        code = re.sub(r"(from dm01_input import \w.*\n)", rf"\1from dm01_input import {names}\n", code)
    return f'"""{opening}\n"""{code}'


def chinese_paragraph(english: str, translate: Translate) -> str:
    """A command or a bare formula stays as it is. The catalogue keeps any other indented text between ``` lines."""
    if not english.startswith("    "):
        return "\n".join(wrapped(translate(english), LINE_WIDTH))
    is_bare_formula = " = " in english and not re.search("[a-z]{2} [a-z]{2}", english)
    if is_bare_formula or english.startswith("    python "):
        return english
    lines = [line for line in translate(english).split("\n") if not line.startswith("```")]
    return textwrap.indent(textwrap.dedent("\n".join(lines)), "    ")


def chinese_code(code: str, translate: Translate, *, figures: bool) -> str:
    """With its comments, docstrings and messages translated. A figure's words need the functions of set_up.py."""
    source = EnglishFinder(code, translate)
    edits = [*source.comments(), *source.docstrings(), *source.strings(figures)]
    for start, end, text in sorted(edits, reverse=True):
        code = code[:start] + text + code[end:]
    return code.replace(PRINT_LINE, PRINT_CHINESE_LINE)


class EnglishFinder:
    """Finds the English in some code, which must be ASCII: ast counts columns in bytes."""

    def __init__(self, code: str, translate: Translate) -> None:
        self.code = code
        self.translate = translate
        self.tree = ast.parse(code)
        self.line_starts = [0, *(line_break.end() for line_break in re.finditer("\n", code))]

    def offset(self, line: int, column: int) -> int:
        return self.line_starts[line - 1] + column

    def span(self, node: ast.expr) -> tuple[int, int]:
        return self.offset(node.lineno, node.col_offset), self.offset(node.end_lineno or 0, node.end_col_offset or 0)

    def comments(self) -> Iterator[Edit]:
        """Comment lines that follow each other are one passage. A comment that is only a shape stays as it is."""
        end = 0
        for token in tokenize.generate_tokens(io.StringIO(self.code + "\n").readline):
            if token.type != tokenize.COMMENT or self.offset(*token.start) < end:
                continue
            start, indent = self.offset(*token.start), token.line[: token.start[1]]
            if indent.strip():  # it follows code
                if re.search("[a-z]{3}", re.sub(r"\[.*?\]", "", token.string)):
                    yield Edit(start, self.offset(*token.end), "# " + self.translate(token.string[2:]))
                continue
            block = re.findall(r"\A#.*(?:\n *#.*)*", self.code[start:])[0]
            end = start + len(block)
            lines = wrapped(self.translate(re.sub(r"(?m)^ *# ", "", block)), LINE_WIDTH - len(indent))
            yield Edit(start, end, f"\n{indent}".join(f"# {line}" for line in lines))

    def docstrings(self) -> Iterator[Edit]:
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and isinstance(node.body[0], ast.Expr):
                english = ast.get_docstring(node) or ""
                if re.search("[a-z]{3}", re.sub(r"\[.*?\]", "", english)):
                    indent = " " * node.body[0].col_offset
                    text = "\n".join(wrapped(self.translate(english), LINE_WIDTH - len(indent)))
                    if "\n" in text:
                        text = f"{textwrap.indent(text, indent).lstrip()}\n{indent}"
                    yield Edit(*self.span(node.body[0].value), f'"""{text}"""')

    def strings(self, figures: bool) -> Iterator[Edit]:
        for statement in self.tree.body:
            is_figure = getattr(statement, "name", "").startswith("draw_")
            if is_figure and not figures:
                continue
            for node in strings_for_readers(statement):
                for part in STRING.finditer(self.code, *self.span(node)):  # a long string has several parts
                    prefix, quote, blanks, english = part.groups()
                    # A name in code, such as __main__, --show or <end>, is no word.
                    if re.search(r"(?<![\w<-])[A-Za-z]{3,}\b", re.sub(r"\{.*?\}", "", english)):
                        text = f"{prefix}{quote}{blanks}{self.translate(english)}{quote}"
                        yield Edit(*part.span(), f"in_figure({text}, {part[0]})" if is_figure else text)


def strings_for_readers(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.JoinedStr) or isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
        return
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
        return
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in NOT_FOR_READERS:
        return
    if isinstance(node, ast.keyword) and node.arg in NOT_FOR_READERS:
        return
    for child in ast.iter_child_nodes(node):
        if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
            yield from strings_for_readers(child)


def wrapped(markdown: str, width: int) -> Iterator[str]:
    """Lines that end at Chinese punctuation, and are at most so many columns wide."""
    for paragraph in markdown.replace("**", "").split("\n"):
        line = ""
        for clause in re.split(r"(?<=[，。；：？])(?!”|[^（]*）)", paragraph):
            if line and columns(line + clause) > width:
                yield line
                line = "  " if paragraph.startswith("- ") else ""
            line += clause
        yield line


def columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
