"""Students' files as they really come."""

import json
import sys

import pytest
from homework_samples import IMPORTS, check_text, pieces_with, results_for, source_of

from dm_labs.errors import LabError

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
    cells += [("code", "%%bash\nls -l /"), ("code", "x = 1\ny = = 2"), ("code", f"%%time\n{NORM}")]
    results = check_text(tmp_path, notebook(*cells), "hw.ipynb")
    assert results["LayerNorm"].verdict == "ok"
    assert "hw.ipynb, cell 4, line 2: SyntaxError" in results["hw.ipynb"].message


def test_a_damaged_notebook_is_unchecked(tmp_path):
    assert "not a notebook" in check_text(tmp_path, '{"cells": [', "hw.ipynb")["hw.ipynb"].message


def test_a_crashing_demo_is_reported_with_its_line_and_hides_nothing(tmp_path):
    results = check_text(tmp_path, f"{IMPORTS}torch.ones(2) @ torch.ones(3)\nraise SystemExit\n{NORM}LayerNorm = 3\n")
    assert results["LayerNorm"].verdict == "ok"
    assert results["hw.py"].verdict == "unchecked" and f"{BELOW_IMPORTS}: RuntimeError" in results["hw.py"].message


def test_a_syntax_error_leaves_its_pieces_and_their_users_unchecked(tmp_path):
    (tmp_path / "hw.py").write_text(f"{IMPORTS}print(1，2)\n{NORM}", encoding="utf-8")
    (tmp_path / "user.py").write_text(f"{IMPORTS}from hw import *\n{source_of(3, 'SublayerConnection')}")
    results = results_for(tmp_path)
    assert pieces_with(results, "unchecked") == list(results) == ["LayerNorm", "SublayerConnection"]
    assert all(f"{BELOW_IMPORTS}: SyntaxError" in result.message for result in results.values())


@pytest.mark.parametrize("setter", ["from not_installed_here import tiny", "if __name__ == '__main__': tiny = 1e-6"])
def test_a_name_that_only_the_students_own_run_would_have_is_no_fault(tmp_path, setter):
    result = check_text(tmp_path, f"{IMPORTS}{setter}\n{NORM.replace('+ self.eps', '+ tiny')}")["LayerNorm"]
    assert result.verdict == "unchecked" and BELOW_IMPORTS in result.message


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


def test_of_a_piece_in_two_files_the_worse_is_reported(tmp_path):
    (tmp_path / "a.py").write_text(IMPORTS + NORM.replace("dim=-1", "dim=0"))
    (tmp_path / "b.py").write_text(IMPORTS + NORM)
    result = results_for(tmp_path)["LayerNorm"]
    assert result.verdict == "wrong" and result.message.startswith("a.py:")


@pytest.mark.parametrize("body", ["pass", "...", '"""To do."""', "raise NotImplementedError", "return None"])
def test_a_blank_body_is_unwritten(tmp_path, body):
    text = f"{IMPORTS}def attention(q, k, v):\n    {body}\nclass Generator(nn.Module):\n    def forward(s, x): {body}"
    assert pieces_with(check_text(tmp_path, text), "unwritten") == ["attention", "Generator"]


@pytest.mark.parametrize("name, words", [("nowhere", "does not exist"), ("", "no .py"), ("hw.docx", "not a .py")])
def test_a_path_without_homework_is_the_users_mistake(tmp_path, name, words):
    (tmp_path / "hw.docx").touch()
    with pytest.raises(LabError, match=words):
        results_for(tmp_path / name)
