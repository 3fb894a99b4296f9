"""The lines that a student can add, so that their piece is judged on a call of their own."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.call import PieceCall


def example_call(call: PieceCall) -> str:
    """With the values that we tried, and `...` where only the student can know."""
    subject = call.subject
    is_built = subject.is_module or subject.piece.name == "make_model"
    forward = getattr(subject.value, "forward", None)
    arguments = call.arguments
    if not arguments and forward is not None:
        arguments = {one.name: ... for one in roles.parameters_of(forward)[1:] if one.default is one.empty}
    required = {one.name: ... for one in roles.parameters_of(subject.value) if one.default is one.empty}
    if not is_built:
        return f"    {subject.name}({written(arguments or required)})"
    return f"    piece = {subject.name}({written(call.built_with or required)})\n    piece({written(arguments)})"


def written(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={as_code(value)}" for name, value in arguments.items())


def as_code(value: Any) -> str:
    if isinstance(value, Tensor) and value.is_floating_point():
        return f"torch.randn{tuple(value.shape)}"
    if isinstance(value, Tensor) and value.dim() == 2:
        return f"torch.randint(4, 20, {tuple(value.shape)})"
    return repr(value) if value is None or isinstance(value, (bool, int, float, str)) else "..."
