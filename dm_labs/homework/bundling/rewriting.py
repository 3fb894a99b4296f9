"""The bundle's text: the copied part, and the student's code with other lines in place of the course's imports."""

from __future__ import annotations

import ast
import re
from typing import Iterator, NamedTuple

from dm_labs.homework.bundling.files import IMPORTS, File, Import, Statement
from dm_labs.homework.bundling.linking import LIBRARY, Linker, Symbol
from dm_labs.homework.language import tr
from dm_labs.homework.running.sources import Chunk

RULE = "# " + "=" * 100
NAMESPACE = "CopiedModule"  # stands for a module, where the code says `import module`


class Edit(NamedTuple):
    """Lines count from 1, and columns count UTF-8 bytes, as in `ast`."""

    line: int
    column: int
    end_line: int
    end_column: int
    text: str


def edited_lines(chunk: Chunk, edits: list[Edit]) -> list[str | None]:
    """The chunk's lines, still under their old numbers. None stands for a line that an edit has joined to another."""
    lines: list[bytes | None] = [line.encode() for line in chunk.text.split("\n")]
    for edit in sorted(set(edits), reverse=True):
        first, last = lines[edit.line - 1] or b"", lines[edit.end_line - 1] or b""
        joined = first[: edit.column] + edit.text.encode() + last[edit.end_column :]
        lines[edit.line - 1 : edit.end_line] = [joined, *[None] * (edit.end_line - edit.line)]
    return [None if line is None else line.decode() for line in lines]


def joined(lines: list[str | None]) -> str:
    return "\n".join(line for line in lines if line is not None)


def renamings(linker: Linker, file: File, statement: Statement) -> Iterator[Edit]:
    lines = statement.chunk.text.split("\n")
    for name, node, _ in statement.mentions:
        if (new := linker.name_in(file, name)) != name and not isinstance(node, ast.alias):
            line, column = node.lineno, node.col_offset  # type: ignore[attr-defined]
            found = re.compile(rb"(?<![\w\x80-\xff])%s(?![\w\x80-\xff])" % name.encode()).search(
                lines[line - 1].encode(), column
            )
            if found:
                yield Edit(line, found.start(), line, found.end(), new)
            else:
                linker.refuse(statement.where(node), tr("cannot rename {name}, which two files define", name=name))


def namespace(linker: Linker, members: dict[str, Symbol]) -> str:
    """`members` has dotted paths, as `import package.module` binds only the package."""
    values = {path: linker.names.get(symbol, symbol.name) for path, symbol in members.items() if "." not in path}
    for first in {path.partition(".")[0] for path in members if "." in path}:
        inner = {path.partition(".")[2]: symbol for path, symbol in members.items() if path.startswith(f"{first}.")}
        values[first] = namespace(linker, inner)
    return f"{NAMESPACE}({', '.join(f'{name}={value}' for name, value in sorted(values.items()))})"


def replacements(linker: Linker, file: File, statement: Statement, found: Import) -> Iterator[str]:
    """The statements that bind what one name of an import bound, if any are still needed."""
    is_global = statement.is_global(found)
    if found.member == "*" and linker.is_followed(found):
        for bindings in file.bindings.values():
            for _, each in bindings:
                if isinstance(each, Import) and each.alias is found.alias:
                    yield from replacements(linker, file, statement, each)
        return
    name = linker.name_in(file, found.name) if is_global else found.name
    is_wanted = not is_global or (file.name, found.name) in linker.wanted
    if not linker.is_followed(found):
        is_moved_up = is_global and linker.symbol(file, found.name).owner == LIBRARY
        if file is linker.main or is_wanted and not is_moved_up:
            yield found.written(name)
    elif linker.is_module(found) and is_wanted:
        yield f"{name} = {namespace(linker, linker.members[found.alias, found.name])}"
    elif is_wanted and (value := linker.name_in(linker.files[found.module], found.member)) != name:
        yield f"{name} = {value}"


def import_edits(linker: Linker, file: File, statement: Statement) -> Iterator[Edit]:
    lines = statement.chunk.text.split("\n")
    for node in dict.fromkeys(found.statement for found in statement.imports):
        imports = [found for found in statement.imports if found.statement is node]
        if file is linker.main and not any(map(linker.is_followed, imports)):
            continue
        end_line, end_column = node.end_lineno or 0, node.end_col_offset or 0
        before = lines[node.lineno - 1].encode()[: node.col_offset].decode()
        after = lines[end_line - 1].encode()[end_column:].decode()
        new = list(dict.fromkeys(line for found in imports for line in replacements(linker, file, statement, found)))
        if before.strip() or after.strip().startswith(";"):  # it shares its line
            text = "; ".join(new or ["pass"])
        else:
            old = (ast.get_source_segment(statement.chunk.text, node) or "").split("\n")
            as_comment = [f"# {line}" for line in old] if file is linker.main else []
            text = f"\n{before}".join([*as_comment, *(new or ["pass"] * (node is not statement.node))])
        yield Edit(node.lineno, node.col_offset, end_line, end_column, text)


def own_lines(linker: Linker, chunk: Chunk) -> list[str | None]:
    statements = [statement for statement in linker.main.statements if statement.chunk is chunk]
    return edited_lines(chunk, [edit for each in statements for edit in import_edits(linker, linker.main, each)])


def copied_sections(linker: Linker, file: File) -> Iterator[str]:
    """A file's statements that are used. A heading says, for each run of them, who wrote it."""
    kept = [statement for statement in file.statements if statement in linker.kept]
    edits = [edit for each in kept for edit in (*renamings(linker, file, each), *import_edits(linker, file, each))]
    lines = edited_lines(file.chunks[0], edits) if kept else []
    heading, section, done = "", "", 0
    for statement in kept:
        text = joined(lines[max(done, statement.lines[0] - 1) : statement.lines[-1]]).strip("\n")
        text = re.sub(r"\A(?:#.*\n)+\n+", "", text) if linker.is_course(file, statement) else text  # a part's title
        done = statement.lines[-1]
        if not re.sub("(?m)^ *#.*", "", text).strip():
            continue
        if linker.is_course(file, statement):
            author = tr("From the course's {file}", file=file.label)
        elif linker.course[file.name]:
            author = tr("From my own {file}: this differs from the course's file", file=file.label)
        else:
            author = tr("From my own {file}", file=file.label)
        if author != heading:
            if section:
                yield section
            heading, section = author, f"# ---- {author} ----"
        is_short = "\n" not in text and "\n" not in section.rpartition("\n\n")[2].strip("\n")
        section += ("\n\n" if is_short else "\n\n\n") + text
    if section:
        yield section


def library_imports(linker: Linker) -> list[str]:
    lines = {found.written(linker.names[symbol]) for symbol, imports in linker.libraries.items() for found in imports}
    for symbol, name in linker.names.items():
        if symbol.name.startswith("builtins.") and symbol.name != f"builtins.{name}":  # the student's code hides it
            lines.add(f"from builtins import {symbol.name.partition('.')[2]} as {name}")
    for file in linker.files.values():
        imports = [
            found for statement in file.statements if isinstance(statement.node, IMPORTS) for found in statement.imports
        ]
        lines |= {found.written("*") for found in imports if found.member == "*" and not linker.is_followed(found)}
    if linker.members:
        lines.add(f"from types import SimpleNamespace as {NAMESPACE}")
    return sorted(lines, key=lambda line: (line.startswith("from"), line))


def future_imports(linker: Linker) -> list[str]:
    """These must come first in a file."""
    imports = [found for file in linker.files.values() for each in file.statements for found in each.imports]
    return sorted({found.written(found.member) for found in imports if found.module == "__future__"})


def credit() -> list[str]:
    return [
        tr('The course is "A Transformer by hand, in nine lessons" (dm-transformer).'),
        tr("Code under a heading that names the course's file is the course's work, and not mine."),
    ]


def copied_part(linker: Linker) -> str:
    """Empty if the homework uses no other file."""
    sections = [section for file in linker.files.values() for section in copied_sections(linker, file)]
    imports = "\n".join(library_imports(linker))
    if not (sections or imports):
        return ""
    opening = [tr("START of the part that `python -m dm_labs bundle` copied from other files."), *credit()]
    opening_lines = "\n".join([RULE, *(f"# {line}" for line in opening), RULE, imports]).strip()
    closing = "\n".join([RULE, "# " + tr("END of the copied part. Below is {file}.", file=linker.main.label), RULE])
    return "\n\n\n".join([opening_lines, *sections, closing])
