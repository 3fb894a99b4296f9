"""Cut a lesson or a project into passages, and find their Chinese. The exercises and the notebooks both use it.

chinese/NAME.md has each translation under a mark made from its English, so a change in the English leaves it unused.
"""

from __future__ import annotations

import ast
import hashlib
import io
import re
import tokenize
from pathlib import Path

from dm_labs.homework.language import CHINESE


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
