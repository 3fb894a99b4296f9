"""Read a later file, such as a test file, as the training file was read: by the names of its columns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Mapping

from dm_labs.data.columns import LABEL, LANGUAGE, SOURCE, TARGET, TEXT, NoSuchColumn
from dm_labs.data.corpora import Example
from dm_labs.data.pairs import NAMES, key_of_name
from dm_labs.data.tables import OneColumn
from dm_labs.settings.options import ReadOptions
from dm_labs.system.console import say, some
from dm_labs.system.errors import LabError

Reader = Callable[[ReadOptions], "list[Example]"]
USUAL = TEXT | LABEL | SOURCE | TARGET | {name for sides in NAMES for side in sides for name in side.split()}


def notes_of(examples: list[Example], options: ReadOptions) -> dict[str, Any]:
    """What a model remembers of how its training file was read."""
    given = {"columns": options.columns, "column_numbers": [], "as_is": options.as_is}
    return {**given, **getattr(examples, "notes", {})}


def read_like(read: Reader, options: ReadOptions, notes: Mapping[str, Any]) -> list[Example]:
    """The user's own --columns come first; then the remembered names; then, without a header, their places."""
    options = replace(options, as_is=options.as_is or notes.get("as_is"))
    names = notes.get("columns")
    if options.columns or not names:
        return read(options)
    try:
        return read(replace(options, columns=names))
    except OneColumn:  # it may be in another form, such as conversations
        return read(options)
    except NoSuchColumn as error:
        header, width = error.header, error.width
    numbers = notes.get("column_numbers", [])
    text_and_label = width == 2 and "labels" in notes  # their contents tell those two apart
    if not header and numbers and max(numbers) <= width and not text_and_label:
        return read(replace(options, columns=list(map(str, numbers))))
    if header:
        say(f"the model was trained on the columns {some(names, 12)}, and this file does not have them all")
    examples = read(options)
    check_same_roles(names, getattr(examples, "notes", {}).get("columns", []), header)
    return examples


def check_same_roles(names: list[str], found: list[str], header: list[str]) -> None:
    """Another column may stand in for a missing one only if a usual name, such as `text`, shows its role."""
    present = set(map(key_of_name, header))
    remembered = list(map(key_of_name, names))
    for old, new in zip(remembered, map(key_of_name, found)):
        shows_role = new in USUAL or new in LANGUAGE and old in SOURCE | TARGET or old.isdigit()
        is_stand_in = old not in present and new not in remembered and shows_role
        if old != new and not is_stand_in:
            missing = [name for name in names if key_of_name(name) not in present]
            raise LabError(
                f"this file has no column {some([repr(name) for name in missing])}. "
                f"Rename its columns, or give --columns in the order of {some(names, 12)}"
            )
