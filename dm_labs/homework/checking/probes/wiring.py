"""What can be said of a piece while one of its parts is faulty: only how its own lines join the parts.

The faulty parts are skipped, and nothing takes their place. So to pass these tests gives no verdict.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import Counter
from typing import Any, Callable

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import STREAMS, Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.layers import check_no_sharing, check_residuals, words
from dm_labs.homework.checking.probes.masking import LENGTH
from dm_labs.homework.checking.probes.norms import Map
from dm_labs.homework.checking.probes.stacks import DEPTH, check_depth
from dm_labs.homework.checking.results import Miswired
from dm_labs.homework.language import tr
from dm_labs.system.patching import patched


def own_wiring(bench: Bench) -> None:
    calls: Counter[nn.Module] = Counter()

    def skip(count: int, forward: Callable[..., Any], part: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Hand the first input back, joined to the other inputs and the weights so that they count as used."""
        inputs = [x for x in [*args, *kwargs.values()] if isinstance(x, Tensor) and x.dim() == 3]
        inputs = [x for x in inputs if x.is_floating_point() and x.size(-1) == bench.sizes.width]
        if not inputs:
            return forward(part, *args, **kwargs)
        calls[part] += len(inputs[0]) > 1
        output = inputs[0] + 0 * sum(x.sum() for x in [*inputs, *part.parameters()])
        return output if count == 1 else (output, *[torch.zeros(1)] * (count - 1))

    def runner(module: nn.Module) -> Map:
        call = Caller(bench, module)

        def run(x: Tensor) -> Tensor:
            calls.clear()
            streams = {
                role: vectors if role in ("memory", "key", "value") and x.dim() < 3 else x for role in STREAMS[:-1]
            }
            return call(None, **streams, mask=None, source_mask=None, target_mask=None, labels=None)

        return run

    module = build(bench, count=DEPTH)
    if any(part.piece.name in ("clones", "SublayerConnection") for part in bench.faulty_parts):
        return  # these do the joining themselves
    vectors = torch.randn(2, LENGTH, bench.sizes.width)
    with contextlib.ExitStack() as skipping:
        for part in dict.fromkeys(bench.used[1:]):
            if part in bench.findings.errors and part.is_module and "forward" in vars(part.value):
                forward = next(one for one in part.functions if one.name == "forward")
                returned = [node.value for node in ast.walk(forward) if isinstance(node, ast.Return)]
                count = min((len(getattr(one, "elts", [one])) for one in returned), default=1)
                if part.value not in getattr(bench.subject.value, "__mro__", ()):
                    skipping.enter_context(patched(part.value, "forward", functools.partial(skip, count)))
        x = words(bench, module)
        run = runner(module)
        check_no_sharing(module, lambda: run(x))
        for name, child in module.named_modules():
            if calls[child] > 1 and measure.count(filter(measure.is_matrix, child.parameters())):
                raise Miswired(
                    tr(
                        "`{name}` is applied more than once in one pass: "
                        "layers that should each have their own share one set of weights. "
                        "Make a new object, or a copy.deepcopy, for each",
                        name=name,
                    )
                )
        if bench.subject.piece.stage == 5:
            check_residuals(module, run, x)
        elif bench.subject.piece.stage == 6:
            check_depth(bench, runner, x)
