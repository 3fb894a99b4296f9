"""Students' files as they really come."""

import json
import sys

import pytest
from homework_samples import IMPORTS, check_text, pieces_with, results_for, source_of

import dm_labs
from dm_labs.homework.checking.checker import check
from dm_labs.homework.checking.loading import Homework
from dm_labs.homework.running import sources
from dm_labs.system.errors import LabError

NORM = source_of(2, "LayerNorm")
BELOW_IMPORTS = "hw.py:4"


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "big5"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    text = f"# -*- coding: utf-8 -*-\n{IMPORTS}title = '正常化'  # 注意力\n{NORM}"
    (tmp_path / "作业 1.py").write_bytes(text.replace("\n", newline).encode(encoding))
    assert [result.verdict for result in results_for(tmp_path).values()] == ["ok"]


def test_a_notebook_is_checked_despite_magics_and_a_broken_cell(tmp_path):
    cells = [("markdown", "# Homework"), ("code", f"%matplotlib inline\n!pip install torch\n{IMPORTS}")]
    cells[1] = (
        "code",
        cells[1][1] + "! pip list\nfiles = !ls\nnn.Linear?\n??torch.ones\nt = %timeit -o 1\npip install x\n",
    )
    cells += [("code", "%%bash\nls -l /"), ("code", "x = 1\ny = = 2"), ("code", f"%%time\n{NORM}")]
    results = check_text(tmp_path, notebook(*cells), "hw.ipynb")
    assert results["LayerNorm"].verdict == "ok"
    assert "hw.ipynb, cell 4, line 2: SyntaxError" in results["hw.ipynb"].message


@pytest.mark.parametrize(
    "line", ["def f(x)：", "x = f(1，2)", "x = “a”", "x =\u30001", "x = = 1  # 注意：", "x = 1 € 2"]
)
def test_full_width_punctuation_is_named_only_where_it_is_the_cause(tmp_path, line):
    message = check_text(tmp_path, f"{line}\n    pass\n")["hw.py"].message
    assert "SyntaxError" in message and ("full-width" in message) == (not line.startswith(("x = =", "x = 1")))


def test_a_damaged_notebook_is_a_failure(tmp_path):
    result = check_text(tmp_path, '{"cells": [', "hw.ipynb")["hw.ipynb"]
    assert result.verdict == "wrong" and "not a notebook" in result.message


def test_a_crashing_demo_is_reported_with_its_line_and_hides_nothing(tmp_path):
    results = check_text(tmp_path, f"{IMPORTS}torch.ones(2) @ torch.ones(3)\nraise SystemExit\n{NORM}LayerNorm = 3\n")
    assert results["LayerNorm"].verdict == "ok"
    assert results["hw.py"].verdict == "unchecked" and f"{BELOW_IMPORTS}: RuntimeError" in results["hw.py"].message


def test_a_syntax_error_fails_its_file_and_costs_only_the_statement_that_holds_it(tmp_path):
    (tmp_path / "hw.py").write_text(
        f"{IMPORTS}{NORM.replace('self, ', 'self，', 1)}{source_of(2, 'clones')}", encoding="utf-8"
    )
    (tmp_path / "user.py").write_text(f"{IMPORTS}from hw import *\n{source_of(3, 'SublayerConnection')}")
    (tmp_path / "z.py").write_text("x = = 1")
    results = results_for(tmp_path)
    assert pieces_with(results, "unchecked") == ["LayerNorm", "SublayerConnection"]
    assert (
        "SyntaxError" in results["LayerNorm"].message and "needs `LayerNorm`" in results["SublayerConnection"].message
    )
    assert pieces_with(results, "wrong") == ["hw.py", "z.py"]
    assert pieces_with(results, "ok") == ["clones"]


@pytest.mark.parametrize(
    "setter, verdict",
    [("from not_installed_here import tiny", "unchecked"), ("if __name__ == '__main__': tiny = 1e-6", "ok")],
)
def test_a_name_that_only_the_students_own_run_would_have_is_no_bug(tmp_path, setter, verdict):
    result = check_text(tmp_path, f"{IMPORTS}{setter}\n{NORM.replace('+ self.eps', '+ tiny')}")["LayerNorm"]
    assert result.verdict == verdict and (verdict == "ok" or BELOW_IMPORTS in result.message)


@pytest.mark.parametrize(
    "test",
    [
        "__name__ == '__main__'",
        "'__main__' == __name__",
        "__name__ in ('__main__', 'demo')",
        "__name__ == '__main__' and not runs",
        "__name__ != '__main__'",
        "__name__ not in ('__main__', 'demo')",
        "not __name__ == '__main__'",
    ],
)
def test_a_block_that_asks_for_the_files_name_runs_once(tmp_path, test):
    path = tmp_path / "hw.py"
    path.write_text(f"runs = 0\nif {test}:\n    runs += 1\n")
    homework = Homework(tmp_path, tmp_path)
    with homework.importable():
        homework.run_script(path)
    assert homework.modules[path].runs == 1


def test_an_import_in_another_file_does_not_excuse_a_missing_one(tmp_path):
    (tmp_path / "a.py").write_text(IMPORTS + NORM)
    (tmp_path / "b.py").write_text(IMPORTS.replace(" as F", "") + source_of(8, "Generator"))
    assert pieces_with(results_for(tmp_path), "wrong") == ["Generator"]


def test_an_attribute_that_nothing_sets_is_wrong_even_if_the_piece_cannot_be_run(tmp_path):
    text = NORM.replace("= eps", "= tiny").replace("+ self.eps", "+ self.esp")
    result = check_text(tmp_path, f"{IMPORTS}from not_installed_here import tiny\n{text}")["LayerNorm"]
    assert result.verdict == "wrong" and "`self.esp`" in result.message


def test_a_private_method_is_not_taken_for_an_attribute_that_nothing_sets(tmp_path):
    text = NORM.replace("= eps", "= tiny").replace("+ self.eps", "+ self.__eps()") + "    def __eps(self): return 1\n"
    assert check_text(tmp_path, f"{IMPORTS}from absent import tiny\n{text}")["LayerNorm"].verdict == "unchecked"


def test_a_piece_is_not_blamed_for_a_later_class_of_the_same_name(tmp_path):
    later = NORM.replace("features: int,", "features, more,")
    results = check_text(tmp_path, IMPORTS + NORM + source_of(3, "SublayerConnection") + later)
    assert results["SublayerConnection"].verdict == "unchecked"


def test_a_misspelt_base_class_is_wrong(tmp_path):
    assert check_text(tmp_path, IMPORTS + NORM.replace("nn.Module", "nn.module"))["LayerNorm"].verdict == "wrong"


def test_a_name_that_nothing_sets_is_wrong(tmp_path):
    assert check_text(tmp_path, IMPORTS + NORM.replace("+ self.eps", "+ tiny"))["LayerNorm"].verdict == "wrong"


@pytest.mark.parametrize("module", ["dm02_encoder_element", ".dm02_encoder_element", "day08.dm02_encoder_element"])
def test_a_sibling_named_like_a_lesson_is_imported_in_its_place(tmp_path, module):
    ours = sys.modules["dm02_encoder_element"]
    folder = tmp_path / "day08"
    folder.mkdir()
    (folder / "dm02_encoder_element.py").write_text(f"{IMPORTS}tiny = 1e-6\n")
    results = check_text(folder, f"from {module} import *\n{NORM.replace('+ self.eps', '+ tiny')}")
    assert pieces_with(results, "ok") == list(results) == ["LayerNorm"]
    assert sys.modules["dm02_encoder_element"] is ours


def test_subfolders_and_scripts_without_a_piece_are_not_run(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "hw.py").write_text("def clones(module, N): return 1")
    (tmp_path / "train.py").write_text("1 / 0")
    (tmp_path / "hw.py").write_text(IMPORTS + NORM)
    assert list(results_for(tmp_path)) == ["LayerNorm"]


def test_a_piece_in_two_files_is_judged_in_each(tmp_path):
    (tmp_path / "a.py").write_text(IMPORTS + NORM.replace("dim=-1", "dim=0"))
    (tmp_path / "b.py").write_text(IMPORTS + NORM)
    assert [(result.file, result.verdict) for result in check(tmp_path)] == [("a.py", "wrong"), ("b.py", "ok")]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("init", [None, "from .blocks.sub import SublayerConnection\n"])
@pytest.mark.parametrize("module", ["net.parts.norm", "..parts.norm"])
@pytest.mark.parametrize("top", ["", "repo-main/"])
def test_subfolders_are_read_when_the_folder_defines_nothing(tmp_path, init, module, top):
    files = {
        "train.py": "1 / 0",
        "net/parts/norm.py": IMPORTS + NORM.replace("dim=-1", "dim=0"),
        "net/blocks/sub.py": f"{IMPORTS}from {module} import LayerNorm\n{source_of(3, 'SublayerConnection')}",
        "venv/pyvenv.cfg": "",
        "venv/lib/theirs.py": IMPORTS + NORM,
        **({"net/__init__.py": init} if init else {}),
    }
    write(tmp_path / top, files)
    found = [(result.file, result.verdict) for result in check(tmp_path)]
    assert found == [(f"{top}net/parts/norm.py", "wrong"), (f"{top}net/blocks/sub.py", "ok")]
    assert "net" not in sys.modules


def test_an_import_is_followed_into_a_subfolder(tmp_path):
    sublayer = f"{IMPORTS}from parts.norm import LayerNorm\n{source_of(3, 'SublayerConnection')}"
    write(tmp_path, {"hw.py": sublayer, "parts/norm.py": IMPORTS + NORM.replace("dim=-1", "dim=0")})
    assert [(result.where, result.verdict) for result in check(tmp_path)] == [
        ("parts/norm.py:4", "wrong"),
        ("hw.py:5", "ok"),
    ]


def test_two_subfolders_with_the_same_file_names_do_not_mix(tmp_path):
    for day, axis in (("day1", 0), ("day2", -1)):
        norm = f"{IMPORTS}from settings import axis\n{NORM.replace('dim=-1', 'dim=axis')}"
        write(tmp_path / day, {"settings.py": f"axis = {axis}", "hw.py": norm})
    assert [(result.file, result.verdict) for result in check(tmp_path)] == [
        ("day1/hw.py", "wrong"),
        ("day2/hw.py", "ok"),
    ]


def test_every_module_that_was_not_judged_is_listed_with_its_place(tmp_path):
    others = "class Child(Head): pass\nclass Head(torch.nn.Module): pass\nclass Config: pass\n"
    write(tmp_path, {"hw.py": f"{IMPORTS}class Mine(nn.Linear): pass\n{NORM}", "train.py": others})
    assert [(result.name, result.verdict, result.where) for result in check(tmp_path)] == [
        ("LayerNorm", "ok", "hw.py:5"),
        ("Mine", "unchecked", "hw.py:4"),
        ("Child", "unchecked", "train.py:1"),
        ("Head", "unchecked", "train.py:2"),
    ]


def test_a_crash_that_only_mentions_temps_is_not_put_down_to_the_device(tmp_path):
    assert check_text(tmp_path, IMPORTS + NORM.replace("+ self.eps", "+ self.temps"))["LayerNorm"].verdict == "wrong"


@pytest.mark.parametrize("body", ["pass", "...", '"""To do."""', "raise NotImplementedError", "return None"])
def test_a_blank_body_is_unwritten(tmp_path, body):
    text = f"{IMPORTS}def attention(q, k, v):\n    {body}\nclass Generator(nn.Module):\n    def forward(s, x): {body}"
    assert pieces_with(check_text(tmp_path, text), "unwritten") == ["attention", "Generator"]


@pytest.mark.parametrize("name, words", [("nowhere", "does not exist"), ("", "no .py"), ("hw.docx", "not a .py")])
def test_a_path_without_homework_is_the_users_mistake(tmp_path, name, words):
    (tmp_path / "hw.docx").touch()
    with pytest.raises(LabError, match=words):
        results_for(tmp_path / name)


def test_a_gbk_file_is_checked_without_chardet(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    (tmp_path / "a.py").write_bytes(f"{IMPORTS}title = '正常化'  # 注意力\n{NORM}".encode("gbk"))
    assert sources.read_chunks(tmp_path / "a.py", "a.py")[0].parse()[1] == []


@pytest.mark.parametrize("path", ["../data/axis.txt", "data/axis.txt"])
def test_code_in_a_subfolder_finds_its_data(tmp_path, monkeypatch, path):
    norm = f"{IMPORTS}axis = int(open({path!r}).read())\n{NORM.replace('dim=-1', 'dim=axis')}"
    write(tmp_path, {"src/hw.py": norm, "data/axis.txt": "-1"})
    monkeypatch.chdir(tmp_path)
    assert [result.verdict for result in check(tmp_path)] == ["ok"]


@pytest.mark.parametrize("line", ["torch.set_grad_enabled(False)", "torch.set_default_dtype(torch.bfloat16)"])
def test_a_script_that_changes_torchs_settings_is_judged_as_any_other(tmp_path, line):
    (tmp_path / "hw.py").write_text(f"{IMPORTS}{line}\n{NORM}LayerNorm(8)(torch.ones(2, 4, 8))\n")
    assert [result.verdict for result in dm_labs.check(tmp_path)] == ["ok"]
