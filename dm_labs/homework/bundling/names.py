"""Each file has its own global names, but a bundle has one set. Rename the course's that clash, and refuse the rest.

Two variables can share a name if they mean the same, or if one is finished with before the other is made.
"""

from __future__ import annotations

import ast
import builtins
import math
import re
from collections import defaultdict
from itertools import combinations

from dm_labs.homework.bundling.files import Variable
from dm_labs.homework.bundling.program import Program
from dm_labs.homework.findings import at
from dm_labs.homework.language import tr


def settle_names(program: Program) -> list[Variable]:
    """Return the variables that were renamed."""
    first: dict[Variable, float] = {}  # when each is in use, by the numbers of the statements
    last: dict[Variable, float] = defaultdict(float)
    places: dict[Variable, str] = {}
    for number, statement in enumerate(program.statements):
        imports = [found for found in statement.imports if found.is_needed]
        taken_over = {found.name for found in imports if found.name == found.member and found.node is statement.node}
        for variable, node, binds, is_later, _ in statement.uses + [use for found in imports for use in found.uses]:
            time = number + 0.5 if binds and variable.name in taken_over else number  # it is read, and then bound
            is_later = is_later or isinstance(node, ast.ClassDef)  # pickle looks a class up by its name
            may_be_unbound = not variable.meaning or hasattr(builtins, variable.name) or "NameError" in statement.words
            first[variable] = -1 if may_be_unbound else first.get(variable, time)
            last[variable] = max(last[variable], math.inf if is_later else time)
            places.setdefault(variable, statement.where(node))

    renamed = rename_the_courses(program, list(first))
    for sharers in clashing(list(first)):
        for one, other in combinations(sharers, 2):
            if one.meaning != other.meaning and first[one] <= last[other] and first[other] <= last[one]:
                cause = tr("{name} means something else at {place}", name=one.name, place=places[one])
                remedy = tr("rename one of them, or import just the names that you need")
                program.refuse(places[other], at(cause, remedy))
                break
    return renamed


def clashing(variables: list[Variable]) -> list[list[Variable]]:
    """The groups that have one name in the bundle, and several meanings."""
    groups = defaultdict(list)
    for variable in variables:
        groups[variable.new_name].append(variable)
    return [group for group in groups.values() if len({variable.meaning for variable in group}) > 1]


def rename_the_courses(program: Program, variables: list[Variable]) -> list[Variable]:
    """`show` becomes `show_dm01`, in every file of the course that uses that `show`."""
    renamed = [variable for group in clashing(variables) for variable in group if variable.file.is_course]
    taken = {word for statement in program.statements for word in re.findall(r"\w+", statement.text())}
    chosen: dict[object, str] = {}
    for variable in renamed:
        module = variable.meaning[0] if variable.meaning else ""
        name = f"{variable.name}_{module.split('.')[-1].split('_')[0] or 'course'}"
        while name in taken:
            name += "_"
        variable.new_name = chosen.setdefault((variable.name, variable.meaning), name)
        taken.add(name)
    return renamed
