"""Make the notebooks and zh/ from the scripts, the answers, formulas.md and the Chinese in dm_labs/homework/chinese.

python -m docs.notebooks.make
"""

from __future__ import annotations

import base64
import json
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator

from dm_labs.homework.course.passages import (
    by_mark,
    chinese_code,
    chinese_script,
    mark,
    paragraphs,
    translations,
    words_in,
)
from docs.notebooks.layout import DIAGRAMS, PLACES, WORDS
from docs.notebooks.script import Block, blocks, in_teaching_order

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
SCRIPTS = [*sorted(ROOT.glob("dm0*.py")), *sorted(ROOT.glob("dm_projects/p*.py"))]
IN_ZH = ("dm0", "p0_")  # how the names of the scripts start that zh/ has too
ANSWERS = [ROOT / "docs" / "answers.md", ROOT / "docs" / "project-answers.md"]
# Jupyter drops what follows the # of a relative link. It leaves an address from its own root as it is.
WALK_THROUGH = "/files/docs/walkthrough.html#dm0{lesson}&lang={language}"
SET_UP = """%matplotlib inline
import sys
from pathlib import Path

sys.path += [str(folder) for folder in (Path.cwd(), *Path.cwd().parents) if (folder / "dm01_input.py").exists()]
sys.argv = ["{file}", "--show"]"""
PREFER_ZH = """
sys.path[:0] = [str(folder / "zh") for folder in Path.cwd().parents if (folder / "zh" / "dm01_input.py").exists()]"""
FIND_COURSE = """
try:
    import {module}
except ModuleNotFoundError:
    raise SystemExit('''{steps}''') from None"""


class Notebook:
    def __init__(self, script: Path, language: str) -> None:
        self.script, self.text, self.words = script, script.read_text(encoding="utf-8"), WORDS[language]
        self.language = language
        self.chinese = translations(script.stem) if language == "zh" else None
        self.asked: dict[str, str] = {}  # the English of each passage that was looked up, by its mark
        self.has_chinese_code = language == "zh" and script.stem.startswith(IN_ZH)
        self.chinese_script = chinese_script(self.text, self.said) if self.has_chinese_code else None
        self.cells = list(self.all_cells())

    def said(self, english: str) -> str:
        self.asked[mark(english)] = english
        return english if self.chinese is None else self.chinese.get(mark(english), english)

    def faults(self) -> list[str]:
        if self.chinese is None:
            return []
        missing = [
            f"needs a translation of\n{key}\n{text}" for key, text in self.asked.items() if not self.chinese.get(key)
        ]
        unused = [
            f"has a passage that the script no longer has: {key}" for key in self.chinese if key not in self.asked
        ]
        return [f"dm_labs/homework/chinese/{self.script.stem}.md {fault}" for fault in missing + unused]

    def paragraph(self, text: str) -> str:
        if not text.startswith("    "):
            return self.said(text)
        typeset = by_mark(FOLDER / "formulas.md").get(mark(text))
        if typeset is None and " = " in text:
            raise ValueError(f"formulas.md needs this formula of {self.script.name}, typeset:\n{mark(text)}\n{text}")
        if typeset is None and self.has_chinese_code:
            return self.said(text)
        if typeset is None:
            return f"```text\n{textwrap.dedent(text)}\n```"
        has_words = "\\text{" in typeset or not typeset.endswith("$$")
        return self.said(typeset) if has_words else typeset

    def set_up(self) -> str:
        """Lesson 1 needs no other file. Any other notebook stops here if the course is missing."""
        code = SET_UP.format(file=self.script.name) + PREFER_ZH * self.has_chinese_code
        module = "dm01_input" if self.script.stem.startswith(IN_ZH) else "dm_projects.helpers"
        return code + FIND_COURSE.format(module=module, steps=self.words["missing"]) * (module != self.script.stem)

    def walk_through(self, lesson: str) -> str:
        address = WALK_THROUGH.format(lesson=lesson, language=self.language)
        return self.words["walk"].format(address=address, lesson=lesson)

    def diagram(self, text: str) -> list[str]:
        """The one that follows this paragraph, if any. It is attached, so that it shows wherever the notebook lies."""
        names = [name for start, name in DIAGRAMS.items() if text.startswith(start)]
        return [f"![{name}](attachment:{name}.{self.language}.png)" for name in names]

    def all_cells(self) -> Iterator[tuple[str, str]]:
        title, *ideas, tries = paragraphs(self.text)
        file = self.script.relative_to(ROOT).as_posix()
        usage = re.findall(r"[A-Z_]{3,}", ideas.pop(0).split("[--")[0]) if ideas[0].startswith("    python -m") else []
        code = [Block("set-up", self.set_up()), *in_teaching_order(blocks(self.text))]
        before = self.placed(ideas, code)
        opening = [
            f"# {self.said(title).rstrip('.。')}",
            self.words["notice"].format(file=file),
            *([self.walk_through(lesson=file[3])] if self.script.parent == ROOT else []),
            *self.diagram(title),
            *before[-1],
        ]
        yield "markdown", "\n\n".join(opening)
        arguments = [self.words["arguments"].format(names=json.dumps(usage))] if usage else []
        before[0][:0] = [self.words["set-up"], *arguments]
        for number, block in enumerate(code):
            if lead := self.lead_in(block, before[number], code[number - 1]):
                yield "markdown", lead
            is_saving = block.code.splitlines()[-1].startswith("save(")  # the cell would show the path a second time
            is_translated = self.has_chinese_code and block.kind != "set-up"
            source = chinese_code(block.code, self.said, figures=False) if is_translated else block.code
            yield "code", source + ";" * is_saving
        following = SCRIPTS[SCRIPTS.index(self.script) + 1 :][:1]
        ending = [*before[len(code)], *(self.words["next"].format(name=script.stem) for script in following)]
        yield "markdown", f"## {self.words['try']}\n\n{self.words['how']}"
        yield from (("markdown", question) for question in self.folded(tries))
        if ending:
            yield "markdown", "\n\n".join(ending)

    def placed(self, ideas: list[str], code: list[Block]) -> dict[int, list[str]]:
        """The paragraphs that stand before each block. Those at -1 follow the title; those that point on come last."""
        before, number, places = defaultdict(list), -1, dict(PLACES.get(self.script.stem, {}))
        for text in ideas:
            for start in [start for start in places if text.startswith(start)]:
                sought = places.pop(start)
                number = [sought in block.code for block in code].index(True)
            before[len(code) if text.startswith(("Paper", "Next,")) else number].append(
                "\n\n".join([self.paragraph(text), *self.diagram(text)])
            )
        if places:
            raise ValueError(f"layout.py names paragraphs that {self.script.name} lacks: {', '.join(places)}")
        return before

    def lead_in(self, block: Block, ideas: list[str], previous: Block) -> str:
        """Where a Chinese notebook has English code, it also says what the comments and printed lines say."""
        if block.kind in ("set-up", "imports"):
            return "\n\n".join(ideas)
        if self.chinese is not None and not self.has_chinese_code and (english := words_in(block.code)):
            ideas = [*ideas, self.words["code"] * bool(ideas) + self.said(english)]
        if block.kind == "definition":
            return "\n\n".join([f"## `{block.defines[0]}`", *ideas])
        return "\n\n".join(ideas if block.kind == previous.kind else [f"## {self.words[block.kind]}", *ideas])

    def folded(self, tries: str) -> Iterator[str]:
        page = "\n".join(path.read_text(encoding="utf-8") for path in ANSWERS)
        answers = dict(re.findall(r"(?ms)^\*\*([^\n]*)\*\*\n(.*?)\s*(?=^\*\*|^#+ |\Z)", page))
        english, shown = (text.split("\n- ")[1:] for text in (tries, self.said(tries)))
        if len(shown) != len(english):
            raise ValueError(
                f"dm_labs/homework/chinese/{self.script.stem}.md needs {len(english)} questions under {mark(tries)}"
            )
        for number, (question, asked) in enumerate(zip(english, shown), start=1):
            answer = self.said(answers[" ".join(question.split())])
            fold = f"<details><summary>{self.words['answer']}</summary>\n\n{answer}\n\n</details>"
            yield f"**{number}.** {asked}\n\n{fold}"

    def as_json(self) -> str:
        """With no outputs, so that the files stay small."""
        cells = []
        for number, (kind, source) in enumerate(self.cells):
            cell: dict[str, Any] = {"cell_type": kind, "id": f"cell-{number}", "metadata": {}}
            cell.update({"execution_count": None, "outputs": []} if kind == "code" else {})
            for name in re.findall(r"\(attachment:(.*?)\)", source):
                image = base64.b64encode((FOLDER.parent / "images" / name).read_bytes()).decode()
                cell.setdefault("attachments", {})[name] = {"image/png": image}
            cells.append({**cell, "source": source.splitlines(keepends=True)})
        kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
        metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
        whole = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        return json.dumps(whole, ensure_ascii=False, indent=1, sort_keys=True) + "\n"


def notebooks() -> dict[Path, Notebook]:
    return {FOLDER / language / f"{one.stem}.ipynb": Notebook(one, language) for language in WORDS for one in SCRIPTS}


def files(made: dict[Path, Notebook]) -> dict[Path, str]:
    """The text of every notebook, and of every script in zh/."""
    scripts = {ROOT / "zh" / one.script.name: one.chinese_script for one in made.values() if one.chinese_script}
    return {**{path: notebook.as_json() for path, notebook in made.items()}, **scripts}


if __name__ == "__main__":
    made = notebooks()
    if faults := [fault for notebook in made.values() for fault in notebook.faults()]:
        sys.exit("\n\n".join(faults))
    for path, text in files(made).items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
    print(f"wrote {len(made)} notebooks in {FOLDER}, and the scripts in {ROOT / 'zh'}")
