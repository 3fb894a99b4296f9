import ast
import re
import subprocess
import sys

import pytest
from wordless import without_words

from docs.notebooks import make

MADE = make.notebooks()
NAMES = [script.stem for script in make.SCRIPTS]


def test_every_notebook_and_chinese_script_is_up_to_date():
    files = make.files(MADE)
    assert sorted([*make.FOLDER.glob("*/*.ipynb"), *make.ROOT.glob("zh/*.py")]) == sorted(files)
    stale = [str(path) for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run: python -m docs.notebooks.make"


def test_every_passage_has_a_translation_and_every_translation_a_passage():
    assert not [fault for notebook in MADE.values() for fault in notebook.faults()]
    for notebook in (notebook for notebook in MADE.values() if notebook.chinese):
        assert all(re.search("[\u4e00-\u9fff]", text) for text in notebook.chinese.values())


@pytest.mark.parametrize(
    "words", ["hands of a clock", "Start small", "One word, twice", "Each feature is", "do not fit"]
)
def test_a_changed_paragraph_comment_or_message_needs_a_new_translation(tmp_path, monkeypatch, words):
    script = tmp_path / "dm01_input.py"
    script.write_text(make.SCRIPTS[0].read_text(encoding="utf-8").replace(words, "other words"), encoding="utf-8")
    monkeypatch.setattr(make, "ROOT", tmp_path)
    monkeypatch.setattr(make, "SCRIPTS", [script])
    missing, unused = make.Notebook(script, "zh").faults()
    assert "other words" in missing and "no longer has" in unused


@pytest.mark.parametrize("script", make.SCRIPTS, ids=NAMES)
def test_both_languages_hold_all_of_the_scripts_code_and_fold_every_answer(script):
    english, chinese = (MADE[make.FOLDER / language / f"{script.stem}.ipynb"].cells for language in ("en", "zh"))
    _, *code = [source for kind, source in english if kind == "code"]
    _, *chinese_code = [source for kind, source in chinese if kind == "code"]
    assert list(map(without_words, chinese_code)) == list(map(without_words, code))
    docstring, *body, main = ast.parse(script.read_bytes()).body
    expected = [node for node in body if not isinstance(node, ast.If)] + main.body
    assert sorted(map(ast.dump, ast.parse("\n".join(code)).body)) == sorted(map(ast.dump, expected))
    for cells in (english, chinese):
        assert sum(source.count("<details>") for _, source in cells) == docstring.value.value.count("\n- ")


@pytest.mark.parametrize("path, step", [("en/dm05_encoder", "1. Download"), ("zh/p8_vision", "下载整个课程")])
def test_a_notebook_opened_alone_stops_with_the_steps_in_its_own_language(tmp_path, path, step):
    set_up = next(source for kind, source in MADE[make.FOLDER / f"{path}.ipynb"].cells if kind == "code")
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", set_up.replace("%matplotlib inline", "")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 1 and step in done.stderr and "Traceback" not in done.stderr
