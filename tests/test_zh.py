"""zh/ has the lessons and project 0 in Chinese: the same code and the same numbers, in a folder that runs alone."""

import ast
import io
import os
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import matplotlib
import pytest
from matplotlib.font_manager import fontManager
from matplotlib.text import Text
from running_notebooks import assert_notebook_prints
from wordless import CHINESE, without_words

from dm_labs.homework.course.passages import columns

ROOT = Path(__file__).parent.parent
ENGLISH = {path.stem: path for path in [*sorted(ROOT.glob("dm0*.py")), ROOT / "dm_projects" / "p0_reverse.py"]}
RUNS = [pytest.param(name, marks=[pytest.mark.slow] * (name[:4] not in ("dm01", "dm02"))) for name in ENGLISH]


def chinese(name):
    return (ROOT / "zh" / f"{name}.py").read_text(encoding="utf-8")


def output_of(script, folder, encoding):
    """The bytes that `python script > file` writes. -S hides an editable install of the course."""
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("-packages"))
    variables = {**os.environ, "PYTHONPATH": libraries, "PYTHONIOENCODING": encoding}
    arguments = ["--epochs", "1"] if script.stem == "p0_reverse" else []
    folder.mkdir(exist_ok=True)
    done = subprocess.run([sys.executable, "-S", script, *arguments], cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0 and b"Glyph" not in done.stderr, done.stderr
    return done.stdout.replace(b"\r\n", b"\n")


@pytest.mark.parametrize("name", ENGLISH)
def test_a_chinese_script_has_the_english_code(name):
    english = ENGLISH[name].read_text(encoding="ascii")
    if name == "p0_reverse":  # in zh/, it lies beside the lessons and need not look for them
        english = re.sub(r"import sys\n|if not __package__:.*\n.*\n", "", english)
    assert without_words(chinese(name)) == without_words(english)


@pytest.mark.parametrize("name", ENGLISH)
def test_a_chinese_script_has_no_english_phrase_left_and_fits_a_gbk_console(name):
    text = chinese(name)
    assert text.encode("gbk").decode("gbk") == text
    nodes = list(ast.walk(ast.parse(text)))
    in_figures = [node.args[1] for node in nodes if getattr(getattr(node, "func", None), "id", "") == "in_figure"]
    legend_places = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "loc"]
    english = [part for node in in_figures + legend_places for part in ast.walk(node)]
    strings = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in english]
    for line in [*re.findall("# .*", text), *"\n".join(strings).split("\n")]:
        assert CHINESE.search(line) or not re.search(r"\b[a-z]+ [a-z]+\b", re.sub(r"\[.*?\]", "", line)), line


@pytest.mark.parametrize("name", RUNS)
def test_a_chinese_script_runs_alone_and_prints_the_english_numbers_in_the_same_column(name, tmp_path):
    alone = shutil.copytree(ROOT / "zh", tmp_path / "alone")
    found = output_of(alone / f"{name}.py", alone, "gbk").decode("gbk").split("\n")
    expected = output_of(ENGLISH[name], tmp_path / "english", "ascii").decode("ascii").split("\n")
    assert len(found) == len(expected) and any(map(CHINESE.search, found))
    labelled = [(ours, line) for ours, line in zip(found, expected) if line[34:36] == "  " and line[36:]]
    for ours, line in labelled:
        value = line[36:]
        assert ours.endswith(value) and columns(ours) - len(value) == 36, ours
    assert len(labelled) > 4


@pytest.mark.parametrize("name", ["dm01_input", "dm08_output"])
def test_where_the_encoding_has_no_chinese_the_output_is_utf_8(name, tmp_path):
    assert "形状" in output_of(ROOT / "zh" / f"{name}.py", tmp_path, "cp1252").decode("utf-8")


@pytest.mark.parametrize("has_font", [True, False])
def test_a_figure_is_in_chinese_where_there_is_a_font_and_else_in_english(has_font, monkeypatch):
    if not has_font:
        monkeypatch.setattr(fontManager, "ttflist", [font for font in fontManager.ttflist if "DejaVu" in font.name])
    elif not any(re.match("Noto Sans CJK|Microsoft YaHei|PingFang", font.name) for font in fontManager.ttflist):
        pytest.skip("no Chinese font is installed")
    lesson = runpy.run_path(str(ROOT / "zh" / "dm01_input.py"))
    figures = []
    lesson["draw_positions"].__globals__["save_figure"] = lambda figure, name: figures.append(figure)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        lesson["set_up_chinese"]()
        lesson["draw_positions"]()
        figures[0].savefig(io.BytesIO())
    texts = [text.get_text() for text in figures[0].findobj(Text)]
    assert ("位置" in texts, "position" in texts) == (has_font, not has_font)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(ENGLISH)[:9])
def test_a_lessons_chinese_notebook_prints_what_its_chinese_script_prints(name, tmp_path):
    printed = output_of(ROOT / "zh" / f"{name}.py", tmp_path / "script", "utf-8").decode("utf-8")
    assert_notebook_prints(name, printed, tmp_path, "zh")
