import ast
import math
import re
from pathlib import Path

import pytest
import torch

from dm01_input import PositionEncoding

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "name, patterns",
    [("answers.md", ["dm0*.py", "dm_projects/p0*.py"]), ("project-answers.md", ["dm_projects/p[1-9]*.py"])],
)
def test_every_try_has_an_answer_and_every_answer_a_try(name, patterns):
    files = [file for pattern in patterns for file in sorted(ROOT.glob(pattern))]
    docstrings = [ast.get_docstring(ast.parse(file.read_bytes())) for file in files]
    questions = [
        " ".join(text.split()) for docstring in docstrings for text in docstring.split("Try:")[1].split("\n- ")[1:]
    ]
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    assert re.findall(r"^\*\*(.*)\*\*\n\S", page, re.MULTILINE) == questions


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    for page in [ROOT / "README.md", ROOT / "benchmarks" / "README.md", *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
                assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], page


def test_the_courses_div_term_is_our_frequency():
    code = (ROOT / "docs" / "differences.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    names = {"torch": torch, "math": math, "d_model": 512}
    exec(code, names)
    assert torch.allclose(names["div_term"], names["frequency"])
    assert torch.allclose(names["div_term"].sin(), PositionEncoding(512).pe[0, 1, 0::2])
