"""The folders of dm_labs form layers, as the table in docs/inside.md says. Imports for typing count too."""

import ast
import re

from lab_helpers import ROOT

PACKAGE = ROOT / "dm_labs"
TOP = "top level"


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(".__init__", "")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in MODULES else node.module)
    return found & MODULES.keys()


IMPORTS = {name: imports_of(path) for name, path in MODULES.items()}


def folder_of(module):
    parts = MODULES[module].relative_to(PACKAGE).parts
    return parts[0] if len(parts) > 1 else TOP


def documented_rows():
    """Each folder's row in the table, counted from the top."""
    table = (ROOT / "docs/inside.md").read_text(encoding="utf-8").split("|---|---|---|")[1].split("\n\n")[0]
    cells = re.findall(r"(?m)^\| (.*?) \|", table)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"\[(\w+)/\]", cell) or [cell]}


def test_the_map_lists_every_folder():
    assert set(documented_rows()) == set(map(folder_of, MODULES))


def test_a_folder_imports_only_from_the_rows_below_it():
    rows = documented_rows()
    pairs = [(user, used) for user in IMPORTS for used in IMPORTS[user] if folder_of(user) != folder_of(used)]
    assert len(pairs) > 100
    assert [(user, used) for user, used in pairs if rows[folder_of(user)] >= rows[folder_of(used)]] == []


def test_the_homework_tools_need_no_lab():
    used = {used for user in IMPORTS if folder_of(user) == "homework" for used in IMPORTS[user]}
    assert set(map(folder_of, used)) == {"homework", "recording", "reporting", "system"}


def test_no_files_import_each_other_in_a_circle():
    waiting = dict(IMPORTS)
    while free := [name for name, used in waiting.items() if not used & waiting.keys()]:
        for name in free:
            del waiting[name]
    in_circles = {name: used & waiting.keys() for name, used in waiting.items()}
    assert in_circles == {}
