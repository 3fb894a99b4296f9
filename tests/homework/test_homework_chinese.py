import ast
import io
import json
import plistlib
import re
import string
import sys

import pytest
from homework_samples import TAUGHT, copy_of, edit, results_for
from wordless import without_words

import dm_labs
from dm_labs.homework import language
from dm_labs.homework.language import catalogue, speaking
from dm_labs.homework.pieces import LESSONS_FOLDER

CHINESE = re.compile("[\u4e00-\u9fff]")
CALLS = [
    node
    for file in (LESSONS_FOLDER / "dm_labs" / "homework").rglob("*.py")
    for node in ast.walk(ast.parse(file.read_bytes()))
    if isinstance(node, ast.Call)
]
MESSAGES = [call for call in CALLS if getattr(call.func, "id", "") == "tr"]


def places(message):
    return {tuple(place) for _, *place in string.Formatter().parse(message) if place[0] is not None}


def test_no_message_is_missing_from_the_catalogue_and_none_is_unused():
    assert all(isinstance(call.args[0], ast.Constant) for call in MESSAGES), "a message is written whole"
    assert {call.args[0].value for call in MESSAGES} == set(catalogue())


def test_a_translation_is_chinese_has_the_same_places_and_fits_a_gbk_console():
    for call in MESSAGES:
        english, chinese = call.args[0].value, catalogue()[call.args[0].value]
        assert places(chinese) == places(english) and {name for name, *_ in places(english)} == {
            keyword.arg for keyword in call.keywords
        }
        assert len(chinese.encode("gbk")) > len(chinese)


def test_no_message_goes_round_the_catalogue():
    sinks = {"Wrong", "Unchecked", "Misfit", "LengthFirst", "Stopped", "LabError", "Unreadable", "say", "at"}
    for call in CALLS:
        is_note = getattr(getattr(call.func, "value", None), "attr", "") in ("notes", "remarks")
        if is_note or getattr(call.func, "id", "") in sinks:
            parts = [part for given in call.args for part in getattr(given, "values", [given])]
            texts = [part.value for part in parts if isinstance(part, ast.Constant)]
            assert not re.search("[a-z]{2}", " ".join(texts))


@pytest.mark.slow
def test_only_the_message_changes_with_the_language(cli, tmp_path):
    edit(copy_of("course", tmp_path), "attention", "dim=-1", "dim=-2")
    status, output, _ = cli("check", ".", "--json", "--lang", "zh")
    chinese, english = {row["piece"]: row for row in map(json.loads, output.splitlines())}, results_for(tmp_path)
    assert status == 1 and {piece: row["verdict"] for piece, row in chinese.items()} == {
        piece: result.verdict for piece, result in english.items()
    }
    assert "softmax 做在了查询那一维上" in chinese["attention"]["message"]
    assert not [row for row in chinese.values() if re.search("[a-z]+ [a-z]+ [a-z]+", row["message"])]


@pytest.mark.slow
def test_grade_counts_one_bug_once_wherever_it_stands(cli, tmp_path):
    code = "import torch\ndef subsequent_mask(size):\n    return torch.ones(1, size, size).tril(1)\n"
    (tmp_path / "班").mkdir()
    (tmp_path / "班" / "a.py").write_text(code)
    (tmp_path / "班" / "b.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": "\n" + code}]}))
    _, output, progress = cli("grade", "班", "--out", "g.csv", "--lang", "zh")
    assert "   2  subsequent_mask：大小为 4 时" in output and "已写入" in progress
    assert "下一步：修改 subsequent_mask" in (tmp_path / "g-feedback" / "b.txt").read_text(encoding="utf-8")
    assert (tmp_path / "g.csv").read_text(encoding="utf-8-sig").startswith("student,subsequent_mask,passed")


def test_chinese_exercises_have_the_same_code_and_describe_every_piece_in_chinese(tmp_path):
    for lang in language.LANGUAGES:
        dm_labs.exercises(tmp_path / lang, lang=lang)
    described = set()
    for file in (tmp_path / "zh").iterdir():
        text = file.read_text(encoding="utf-8")
        assert without_words(text) == without_words((tmp_path / "en" / file.name).read_bytes())
        definitions = [node for node in ast.parse(text).body if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
        described |= {node.name for node in definitions if CHINESE.search(ast.get_docstring(node))}
    assert described >= set(TAUGHT)


@pytest.mark.parametrize(
    "variables, windows, mac, expected",
    [
        ({"LANG": "zh_CN.UTF-8"}, None, None, "zh"),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, None, None, "en"),
        ({"LANG": "en_US.UTF-8", "LANGUAGE": "zh_TW:en"}, None, None, "zh"),
        ({"LANG": "en_US.UTF-8"}, "zh", None, "zh"),
        ({"LANGUAGE": "en"}, "zh", None, "en"),
        ({}, None, "zh-Hans-CN", "zh"),
        ({}, None, None, "en"),
    ],
)
def test_the_default_is_the_systems_language(monkeypatch, tmp_path, variables, windows, mac, expected):
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"):
        monkeypatch.setenv(name, variables.get(name, ""))
    monkeypatch.setattr(language, "windows_language", lambda: windows)
    monkeypatch.setattr(language.Path, "home", lambda: tmp_path)
    if mac:
        (tmp_path / "Library" / "Preferences").mkdir(parents=True)
        (tmp_path / "Library/Preferences/.GlobalPreferences.plist").write_bytes(
            plistlib.dumps({"AppleLanguages": [mac]})
        )
    assert language.system_language() == expected


@pytest.mark.parametrize(
    "encoding, flags, written", [("gbk", [], "gbk"), ("cp1252", ["--lang=zh"], "utf-8"), ("cp1252", [], "")]
)
def test_chinese_is_never_written_as_escapes(cli, monkeypatch, encoding, flags, written):
    monkeypatch.setenv("LANGUAGE", "zh_CN")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    cli("exercises", "work", *flags)
    assert sys.stdout.buffer.getvalue().startswith("已生成".encode(written) if written else b"wrote")


def test_an_unknown_language_is_refused():
    with pytest.raises(dm_labs.LabError, match="must be en or zh"), speaking("fr"):
        pass
