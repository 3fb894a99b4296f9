"""Whether a piece is the course's code, or only calls torch's. Where the evidence is thin, it is the student's own."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from typing import Any, Iterator

from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.course.scripts import core_bodies, definitions_in, script_text
from dm_labs.homework.language import LANGUAGES
from dm_labs.homework.pieces import LESSON_MODULES, LESSONS_FOLDER
from dm_labs.recording.places import is_course

FEWEST_STATEMENTS = 4  # in one function. Many students write the same three lines
WHOLE_ATTENTION = "MultiheadAttention|multi_head_attention_forward"
# For each piece: torch's own version, and the calls that show that the student wrote the formula as well.
READY_MADE = {
    "subsequent_mask": ("_?generate_square_subsequent_mask", "tri[lu]|arange"),
    "attention": (f"scaled_dot_product_attention|{WHOLE_ATTENTION}", "[sS]oftmax|exp"),
    "MultiHeadAttention": (WHOLE_ATTENTION, "[sS]oftmax|exp|.*attention"),
    "LayerNorm": ("layer_norm|LayerNorm", "(var_|std_)?mean|sum"),
    "RMSNorm": ("rms_norm|RMSNorm", "mean|sum|r?sqrt"),
    "EncoderLayer": ("TransformerEncoderLayer", ""),
    "CausalLayer": ("TransformerEncoderLayer", ""),
    "DecoderLayer": ("TransformerDecoderLayer", ""),
    "Encoder": ("TransformerEncoder", ""),
    "Decoder": ("TransformerDecoder", ""),
    "EncoderDecoder": ("Transformer", ""),
    "make_model": ("Transformer", ""),
}


def copied_from(definition: Definition) -> str:
    """Either "course" or "torch", or nothing if the piece is the student's own work."""
    return "course" if has_our_text(definition) else maker_of_its_work(definition)


def has_our_text(definition: Definition) -> bool:
    theirs = outlines(definition.node)
    return any(ours <= theirs and is_telling(definition, module, node) for module, node, ours in originals())


@functools.lru_cache(maxsize=None)
def originals() -> list[tuple[str, ast.ClassDef | ast.FunctionDef, set[Any]]]:
    projects = [f"dm_projects.{path.stem}" for path in LESSONS_FOLDER.glob("dm_projects/p[0-9]*.py")]
    nodes = [(module, node) for module in [*LESSON_MODULES, *projects] for node in definitions_in(script_text(module))]
    return [(module, node, ours) for module, node in nodes if (ours := outlines(node))]


def is_telling(definition: Definition, module: str, original: ast.ClassDef | ast.FunctionDef) -> bool:
    """Whether the same code is more than chance. A short piece needs our words beside it too."""
    sizes = [sum(map(count_statements, without_guards(body))) for _, body in core_bodies(original)]
    if max(sizes) >= FEWEST_STATEMENTS:
        return True
    scripts = [script_text(module, language) for language in LANGUAGES]
    if module in LESSON_MODULES:  # the exercises give the docstrings, so only the whole file tells
        return definition.chunk.text.split() in map(str.split, scripts)
    docstrings = {ast.get_docstring(node) for script in scripts for node in definitions_in(script)}
    return ast.get_docstring(definition.node) in docstrings - {None}


def outlines(node: ast.ClassDef | ast.FunctionDef) -> set[Any]:
    return {outline(body) for _, body in core_bodies(node)}


def outline(node: Any) -> Any:
    """The code without what a copier would change: its own names, its words, its annotations and its input checks."""
    if isinstance(node, list):
        return tuple(map(outline, without_guards(node)))
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
        return outline(node.value), node.attr
    if isinstance(node, ast.AST):
        parts = [outline(value) for key, value in ast.iter_fields(node) if key not in ("annotation", "returns")]
        return (type(node), *parts)
    return "" if isinstance(node, str) else node


def without_guards(nodes: list[Any]) -> list[Any]:
    return [node for node in nodes if not (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))]


def count_statements(statement: ast.stmt) -> int:
    return sum(isinstance(node, ast.stmt) for node in ast.walk(statement))


def maker_of_its_work(definition: Definition) -> str:
    """Who wrote the version of the same piece that it hands its work to, if it does."""
    ready_made, formula = READY_MADE.get(definition.piece.name, ("", ""))
    calls = [node.func for node in ast.walk(definition.node) if isinstance(node, ast.Call)]
    for value in [*(resolved(call, definition.namespace) for call in calls), *bases_that_compute(definition)]:
        name = str(getattr(value, "__name__", "?"))
        is_torchs = str(getattr(value, "__module__", "")).split(".")[0] == "torch" and re.fullmatch(ready_made, name)
        if is_torchs or (name == definition.piece.name and is_ours(value)):
            others = [call for call in calls if resolved(call, definition.namespace) is not value]
            if not any(re.fullmatch(formula, getattr(call, "attr", getattr(call, "id", "?"))) for call in others):
                return "torch" if is_torchs else "course"
    return ""


def resolved(node: ast.expr, namespace: dict[str, Any]) -> Any:
    """What a name such as `F.layer_norm` stands for, however it was imported."""
    if isinstance(node, ast.Attribute):
        owner = resolved(node.value, namespace)
        return getattr(owner, node.attr, None) if inspect.ismodule(owner) or inspect.isclass(owner) else None
    return namespace.get(node.id) if isinstance(node, ast.Name) else None


def bases_that_compute(definition: Definition) -> Iterator[type]:
    """Its base classes, if it calls their `forward`, or has neither a `forward` nor parts of its own."""
    attributes = [node for node in ast.walk(definition.node) if isinstance(node, ast.Attribute)]
    calls_theirs = any(node.attr == "forward" and getattr(node.value, "id", "") != "self" for node in attributes)
    has_parts = any(isinstance(node.ctx, ast.Store) for node in attributes)
    if inspect.isclass(definition.value) and (calls_theirs or not (has_parts or "forward" in vars(definition.value))):
        yield from definition.value.__bases__


def is_ours(value: Any) -> bool:
    code = getattr(getattr(value, "forward", value), "__code__", None)
    return code is not None and is_course(code.co_filename)
