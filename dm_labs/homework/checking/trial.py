"""A piece that is ready to be tested: its one call, which a test can run again with other numbers and masks."""

from __future__ import annotations

import contextlib
import copy
import functools
from typing import Any, Iterator

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.call import PieceCall, complete, method_of, new_call
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.inputs import new_inputs, streams_of
from dm_labs.homework.checking.masks import Mask, MaskFollower
from dm_labs.homework.checking.outcomes import Miswired, Unchecked
from dm_labs.homework.checking.run import Run
from dm_labs.homework.checking.submission import Submission
from dm_labs.homework.checking.weights import copy_for_tests, forget_graphs
from dm_labs.homework.dependence.reader import Reader, mixes_rows
from dm_labs.homework.language import tr
from dm_labs.recording.holders import tensors_held


class Trial:
    """Inputs are named by stream: "x" is the piece's own sequence, and "memory" the one that it reads besides.

    Attention has "key" and "value" instead. Tests see all of them, and the output, with the batch first.
    """

    def __init__(self, call: PieceCall, submission: Submission) -> None:
        self.call = call
        self.subject = call.subject
        self.submission = submission
        self.is_module = isinstance(call.target, nn.Module)
        self.streams = streams_of(call)  # a parameter's name -> its stream
        self.arguments, self.inputs = new_inputs(call, self.streams)
        self.exchanged: tuple[int, int] | None = None  # the two axes by which its own layout differs from ours
        if call.piece.name == "attention" and any(x.dim() == 4 for x in self.inputs.values()):
            self.exchanged = (1, 2)  # the heads come before the tokens
            self.inputs = {stream: self.turn(x) for stream, x in self.inputs.items()}
        self.skipped: dict[Definition, None] = {}  # the parts that crashed, and were left out
        self.running: Run | None = None
        self.notes: list[str] = []  # harmless choices. Each makes the verdict `differs`
        self.cautions: list[str] = []  # so does each of these, which can change the model's answers
        self.remarks: list[str] = []  # worth knowing, but still `ok`

    @functools.cached_property
    def module(self) -> Any:
        """A copy, which a test may change. Or the function."""
        return copy_for_tests(self.call.target, self.call.piece) if self.is_module else self.call.target

    @property
    def x(self) -> Tensor:
        if "x" not in self.inputs:
            raise Unchecked(tr("none of its arguments was recognised as a batch of sentences"))
        return self.inputs["x"]

    def raw(self, **arguments: Any) -> Any:
        """Make its call, with some other arguments."""
        function = method_of(self.module)
        return roles.invoke(function, function, {**self.arguments, **arguments})

    def run(self, seen: dict[Mask, Tensor] | None = None, given: Any = None, **inputs: Tensor) -> Run:
        """`seen` says what each mask lets through, and `given` has other arguments, by name."""
        return self.record(Run, {**self.written(seen or {}), **(given or {})}, inputs)

    def output(self, **inputs: Tensor) -> Tensor:
        """With nothing hidden. It is not recorded, which is quicker."""
        self.base  # noqa: B018  # it settles the layout
        entered = {stream: self.turn(x).clone() for stream, x in {**self.inputs, **inputs}.items()}
        return self.call_with(entered, self.written({}))[1].detach()

    def written(self, seen: dict[Mask, Tensor]) -> dict[str, Any]:
        """The mask arguments. Any other mask that its call has hides nothing."""
        needed = [mask for mask in self.all_masks if mask.theirs is not None]
        shown = {mask: mask.all_seen(len(self.x)) for mask in self.observed(needed)}
        flags = {mask.name: False for mask in needed if mask.is_flag}
        return {**flags, **{mask.name: mask.write(visible)[0] for mask, visible in {**shown, **seen}.items()}}

    def call_with(self, entered: dict[str, Tensor], given: dict[str, Any]) -> tuple[Any, Tensor]:
        """What it returns, and the main tensor in that."""
        if self.is_module:
            forget_graphs(self.module)
        with torch.enable_grad():
            result = self.raw(**{name: entered[stream] for name, stream in self.streams.items()}, **given)
            return result, self.main_output(result, entered["x"]).clone()

    def record(self, kind: type[Run], given: dict[str, Any], inputs: dict[str, Tensor]) -> Run:
        run = self.running = kind({**self.inputs, "x": self.x, **inputs}, self.is_norm)
        if isinstance(run, MaskFollower):
            run.follow({mask: given[mask.name] for mask in self.all_masks}, len(self.x))
        self.module  # noqa: B018  # the copy is made before the recording starts
        with torch.enable_grad(), run.observing():
            result, output = self.call_with({stream: self.turn(run.enter(stream)) for stream in run.inputs}, given)
        if output.grad_fn is None:
            raise Unchecked(tr("no gradient comes back from its output, so nothing can be followed through it"))
        run.finish(result, output)
        return run

    def turn(self, x: Tensor) -> Tensor:
        return x.transpose(*self.exchanged).contiguous() if self.exchanged else x

    def main_output(self, result: Any, x: Tensor) -> Tensor:
        """Of several tensors, the first that is neither a loss nor attention weights."""
        if result is None:
            raise Miswired(tr("returned None: is the `return` missing?"))
        tensors = [one for one in tensors_held(result) if one.is_floating_point() and one.dim()]
        if not tensors:
            raise Unchecked(tr("returned a {kind}, not a tensor", kind=type(result).__name__))
        lengths = {size for one in self.inputs.values() for size in one.shape[1:3]} - {x.size(-1)}
        output = min(tensors, key=lambda one: one.dim() > 2 and {*one.shape[-2:]} <= lengths)
        if output.dim() == 2 and len(output) == x.size(0) * x.size(1):  # flat, for a loss
            output = output.reshape(*x.shape[:2], -1)
        return self.turn(output) if output.shape[:2] == x.shape[:2] else output

    def is_norm(self, module: nn.Module) -> bool:
        kind = type(module)
        is_theirs = any(one.value is kind for one in self.submission.pieces("LayerNorm", "RMSNorm"))
        return is_theirs or kind.__name__ in ("LayerNorm", "RMSNorm", "BatchNorm1d", "GroupNorm")

    def note_skipped(self, part: Definition, arguments: Any) -> None:
        self.skipped[part] = None
        if isinstance(self.running, MaskFollower):
            for mask in self.running.masks_in(arguments):
                mask.is_handed_on = True

    @functools.cached_property
    def all_masks(self) -> list[Mask]:
        found = []
        for name in self.call.named(*roles.MASKS):
            role = self.call.plan.roles[name]
            theirs = self.arguments.get(name)
            other = self.inputs.get("key", self.inputs.get("memory") if role == "source_mask" else None)
            keys = (self.x if other is None else other).size(1)
            if isinstance(theirs, Tensor) and theirs.dim() > 1:
                found.append(Mask(name, role, theirs, theirs.size(-1)))
            elif theirs is None or theirs is ... or isinstance(theirs, Tensor):
                found.append(Mask(name, role, theirs, keys))
        return found

    def observed(self, masks: list[Mask]) -> list[Mask]:
        """Those masks, once it has been seen how the piece reads them."""
        if masks:
            _ = self.mask_run
        return [mask for mask in masks if not mask.is_flag]

    @property
    def masks(self) -> list[Mask]:
        return self.observed(self.all_masks)

    @functools.cached_property
    def mask_run(self) -> Run:
        for mask in self.all_masks:
            mask.meetings.clear()
        run = self.record(MaskFollower, {mask.name: mask.trial_mask(self.x) for mask in self.all_masks}, {})
        for mask in self.all_masks:
            mixings = [run.all_mixings[one.mixing] for one in mask.meetings if one.mixing < len(run.all_mixings)]
            mask.streams = {"x" if "x" in run.streams_behind(one, "key") else "memory" for one in mixings}
        return run

    @functools.cached_property
    def base(self) -> Run:
        """The run in which nothing is hidden. It also tells which input is which, and where their batch axis is."""
        run = self.run()
        if self.exchange_streams(run) or self.exchange_axes(run):
            for cached in ("all_masks", "mask_run"):
                vars(self).pop(cached, None)
            run = self.run()
        return run

    def exchange_streams(self, run: Run) -> bool:
        """Where no name tells, as in forward(x, y): x is the input that the residuals carry, or that asks."""
        other = "memory" if "memory" in self.inputs else "key"
        if not self.call.has_guessed_inputs or other not in run.sources:
            return False
        leading = {stream for stream, source in run.sources.items() if source.operation in run.carried[run.end]}
        if not leading and run.mixings:
            leading = run.streams_behind(run.mixings[-1], "query")
        if leading != {other}:
            return False
        swap = {"x": other, other: "x"}
        self.streams = {name: swap.get(stream, stream) for name, stream in self.streams.items()}
        self.inputs = {swap.get(stream, stream): x for stream, x in self.inputs.items()}
        return True

    def exchange_axes(self, run: Run) -> bool:
        """Whether it takes [length, batch, width]: then an output reads along the first axis, and not the second."""
        if self.exchanged and run.mixings and run.mixings[0].weights.size(-2) == self.x.size(2) != self.x.size(1):
            self.inputs = {stream: self.turn(x) for stream, x in self.inputs.items()}
            self.exchanged = None  # the heads come after the tokens
            return True
        if self.x.dim() > 3 or "x" not in run.later or not run.mixings:
            return False
        is_pooled = run.output.shape[:2] != self.x.shape[:2]
        if is_pooled and (len(run.output) != self.x.size(1) or len(run.output) == len(self.x)):
            return False
        try:
            reader = run.reader(*([-1] if is_pooled else [-1, -1]))
        except RuntimeError:  # its backward pass fails, which a test will say
            return False
        read = reader.of(run.sources.get("value") or run.sources.get("key") or run.sources["x"])
        if mixes_rows(read.T) or not mixes_rows(read):
            return False
        self.exchanged = (0, 1)
        if self.call.is_observed:
            self.inputs = {stream: x.transpose(0, 1) for stream, x in self.inputs.items()}
        self.notes.append(tr("takes [length, batch, width], as PyTorch's layers do without batch_first=True"))
        return True

    @property
    def is_pooled(self) -> bool:
        """Whether it gives one prediction for each example, and not one for each token."""
        takes_pictures = self.x.dim() > 3 and self.call.piece.stage > 1
        return takes_pictures or self.base.output.shape[:2] != self.x.shape[:2]

    def read(self, run: Run, row: int, position: int) -> Reader:
        """What the prediction at that token reads; or that example's, if it has only one."""
        if "x" not in run.starts:
            raise Unchecked(tr("its ids were not seen to be looked up in a table"))
        return run.reader(*([row] if self.is_pooled else [row, position]))

    @contextlib.contextmanager
    def training(self) -> Iterator[dict[str, Any]]:
        """Switch dropout on. A function is given one, by the arguments that this yields."""
        dropouts = {
            name: nn.Dropout(0.5) if self.subject.calls_variable(name) else 0.5 for name in self.call.named("dropout")
        }
        module = self.module if self.is_module else nn.Identity()
        module.train()
        try:
            yield dropouts
        finally:
            module.eval()

    def doubt_made_up_values(self) -> None:
        """Before blaming a number that could come from a value that we made up."""
        if names := self.call.values.made_up:
            raise Unchecked(
                tr("cannot tell what to give it for {arguments}", arguments=", ".join(dict.fromkeys(names)))
            )

    def rebuilt(self, **changes: Any) -> Trial:
        """A new object from the signature, with other settings. It must take each of them."""
        call = new_call(self.subject, self.submission, **changes)
        complete(call, self.submission, anew=True)
        if not changes.keys() <= call.sizes.keys():
            raise Unchecked
        return Trial(call, self.submission)

    def show_parts(self) -> None:
        """Run the untouched object once, so that the calls of its parts are recorded."""
        with contextlib.suppress(Exception):  # the parts before a crash are still recorded
            self.base  # noqa: B018
        original = copy.copy(self)
        original.module = self.call.target.eval() if self.is_module else self.call.target
        seen = {mask: mask.pattern(self.x, is_causal=mask.streams == {"x"}) for mask in self.masks}
        with self.submission.recording():
            original.run(seen)
