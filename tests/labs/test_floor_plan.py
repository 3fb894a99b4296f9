"""The folders of dm_labs form layers, as the tables in docs/inside.md say. Imports for typing count too."""

import ast
import re

import pytest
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


MAPS = [PACKAGE, PACKAGE / "homework"]  # in the order of their tables


def folder_of(module, root=PACKAGE):
    parts = MODULES[module].relative_to(root).parts
    return parts[0] if len(parts) > 1 else TOP


def modules_in(root):
    return {name for name, path in MODULES.items() if root in path.parents}


def documented_rows(root):
    """Each folder's row in the table, counted from the top."""
    tables = (ROOT / "docs/inside.md").read_text(encoding="utf-8").split("|---|---|---|")[1:]
    cells = re.findall(r"(?m)^\| (.*?) \|", tables[MAPS.index(root)].split("\n\n")[0])
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"\[(\w+)/\]", cell) or [cell]}


@pytest.mark.parametrize("root", MAPS, ids=lambda root: root.name)
def test_the_map_lists_every_folder(root):
    assert set(documented_rows(root)) == {folder_of(module, root) for module in modules_in(root)}


@pytest.mark.parametrize("root", MAPS, ids=lambda root: root.name)
def test_a_folder_imports_only_from_the_rows_below_it(root):
    rows = documented_rows(root)
    folders = {module: folder_of(module, root) for module in modules_in(root)}
    pairs = [(user, used) for user in folders for used in IMPORTS[user] if used in folders]
    pairs = [(user, used) for user, used in pairs if folders[user] != folders[used]]
    assert len(pairs) > 100
    assert [(user, used) for user, used in pairs if rows[folders[user]] >= rows[folders[used]]] == []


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
