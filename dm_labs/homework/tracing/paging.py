"""Turn a recorded pass into the data of a page, cut to a size that opens at once."""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import Any, Sequence

import torch
import torch.nn as nn

from dm_labs.homework.running.locations import locate
from dm_labs.homework.shapes.axes import LENGTHS
from dm_labs.homework.shapes.listing import Listing
from dm_labs.homework.tracing.labels import Labels
from dm_labs.recording.lines import CORNER, Call, LineRecorder, Step, Value
from dm_labs.recording.tensors import MOST_TOKENS, Heads
from dm_labs.reporting.page import packed, packed_weights

TENSOR_BYTES, ATTENTION_BYTES = 1_000_000, 1_800_000  # base64 adds a third
MOST_STEPS = 3000
MOST_NAMED = 3  # of the keys that a query looks most at
VECTORS, SQUARES = ("query", "key", "value", "mixed"), ("products", "scores")


class PassData:
    def __init__(self, record: LineRecorder, tokens: Sequence[Sequence[str]] = ()) -> None:
        """`tokens` names the first example of each input."""
        self.record = record
        self.listing = Listing(record)
        self.labels = Labels(record, tokens)
        self.blocks: list[dict[str, Any]] = []
        self.steps: list[dict[str, Any]] = []
        self.values: list[list[Value]] = []  # of each step
        self.layers: dict[int, tuple[int, int]] = {}  # an attention's number -> its stack and layer

    def data(self) -> dict[str, Any]:
        stacks = self.stacks()
        for root in self.record.roots:
            for call in root.calls:
                self.add_call(call, root, None)
        values = [value for values in self.values for value in values]
        sides = range(CORNER, 1, -1)
        side = next((n for n in sides if 4 * sum(self.plane(one)[:n, :n].numel() for one in values) <= TENSOR_BYTES), 1)
        for step, shown in zip(self.steps, self.values):
            step["tensors"] = [self.tensor(value, side) for value in shown]
        return {"blocks": self.blocks, "steps": self.steps, "stacks": stacks, "isCut": len(self.steps) >= MOST_STEPS}

    def add_call(self, call: Call, caller: Step, parent: int | None) -> None:
        """A module is a block. Steps are listed in the order in which they ended."""
        if len(self.steps) >= MOST_STEPS or isinstance(call.module, nn.Dropout) and parent is not None:
            return
        block = parent
        if call.module is not None:
            block = len(self.blocks)
            short = re.findall(r"[^.]*(?:\.\d+)*$", call.name)[0]
            kind = "attention" if call.attentions else kind_of(call)
            self.blocks.append({"title": call.title, "name": short, "parent": parent, "kind": kind})
            self.blocks[-1]["form"] = str(self.listing.form(call))
        assert block is not None
        for step in call.steps:
            for child in step.calls:
                self.add_call(child, step if step.file else caller, block)
            if step.file and (step.values or step.has_failed) and len(self.steps) < MOST_STEPS:
                self.add_step(step, step.values, block, call)
        if call.module is not None:
            if not self.steps or self.steps[-1]["block"] != block or not call.file:
                name = f"{self.blocks[block]['name'] or call.title}(…)"  # the line may do more than call it
                values = [value._replace(name=f"{name}.{value.name}".rstrip(".")) for value in call.values]
                self.add_step(caller, values, block, call)
            self.blocks[block]["step"] = len(self.steps) - 1
            self.blocks[block]["attention"] = next((self.layers.get(number) for number in call.attentions), None)

    def add_step(self, step: Step, values: list[Value], block: int, call: Call) -> None:
        file, cell = locate(step.file) if step.file else ("", None)
        place = (
            PurePosixPath(file).name + ("" if cell is None else f"[{cell}]") + f":{step.statement.line}" * bool(file)
        )
        self.steps.append({"block": block, "title": call.title, "place": place, "code": step.statement.code})
        self.steps[-1].update({"failed": True} if step.has_failed else {})
        self.values.append(values)

    def is_length_first(self, value: Value) -> bool:
        axes = self.listing.axes.of(value)
        return len(axes) == 3 and axes[0] in LENGTHS and axes[1] not in LENGTHS

    def plane(self, value: Value) -> torch.Tensor:
        return value.corners[self.is_length_first(value)] if value.corners else torch.zeros(0, 0)

    def tensor(self, value: Value, side: int) -> dict[str, Any]:
        plane = self.plane(value)[:side, :side]
        shape = value.shape
        shown = [0, 2] if self.is_length_first(value) else list(range(len(shape)))[-2:]
        sizes = dict(zip(shown[::-1], plane.shape[::-1]))
        index = [
            "0" if axis not in shown else ":" if sizes[axis] == size else f":{sizes[axis]}"
            for axis, size in enumerate(shape)
        ]
        axes = self.listing.axes.of(value)
        is_by_token = len(shown) == 2 and axes[shown[0]] in LENGTHS
        return {
            "name": value.name,
            "shape": shape,
            "axes": axes,
            "index": ", ".join(index) if set(index) - {":"} else "",
            "columns": plane.size(1),
            "rows": self.labels.of(value.input, shape[shown[0]])[: len(plane)] if is_by_token else None,
            "numbers": packed(plane),
            **({"notFinite": value.not_finite} if value.not_finite else {}),
        }

    def stacks(self) -> list[dict[str, Any]]:
        """The layers of one kind, such as the decoder's cross-attentions, are a stack."""
        groups: dict[Any, list[Heads]] = {}
        for numbers, one in side_by_side(self.record.attentions):
            name = re.sub(r"(^|\.)(layers\.)?\d+(?=\.|$)", "", one.name).strip(".")
            key = (name, one.value.shape, one.sizes, one.inputs)
            groups.setdefault(key, []).append(one)
            self.layers.update(dict.fromkeys(numbers, (list(groups).index(key), len(groups[key]) - 1)))
        every = [one for layers in groups.values() for one in layers]
        side = next(
            (n for n in range(MOST_TOKENS, 1, -1) if sum(size_of(one, n) for one in every) <= ATTENTION_BYTES), 2
        )
        return [self.stack(key[0], layers, side) for key, layers in groups.items()]

    def stack(self, name: str, layers: list[Heads], side: int) -> dict[str, Any]:
        def joined(part: str, columns: int | None) -> torch.Tensor:
            return torch.stack([getattr(layer, part)[:, :side, :columns] for layer in layers])

        first = layers[0]
        queries, keys = map(self.labels.of, first.inputs, first.sizes)
        return {
            "name": name or "attention",
            "queries": queries[:side],
            "keys": keys[:side],
            "layers": list(range(1, len(layers) + 1)),
            "heads": list(range(1, len(first.weights) + 1)),
            **packed_weights(joined("weights", side)),
            **(beyond(layers, keys, side) if len(keys) > side else {}),
            "sizes": first.sizes,
            "scales": [scale_of(layer) for layer in layers],
            **{part: packed(joined(part, side)) for part in SQUARES},
            **{part: packed(joined(part, None)) for part in VECTORS},
        }


def beyond(layers: list[Heads], keys: list[str], side: int) -> dict[str, Any]:
    """Of the keys that are cut, those that each query looks most at: in each head, and last in the heads' mean."""
    best = []
    for layer in layers:
        weights = layer.weights[:, :side, side:]
        weights = torch.cat([weights, weights.mean(0, keepdim=True)])
        values, places = weights.topk(min(MOST_NAMED, weights.size(-1)))
        best.append(torch.stack([places.float(), values], -1))  # [head + 1, queries, named, 2]
    return {"cutKeys": keys[side:], "cutBest": packed(torch.stack(best))}


def kind_of(call: Call) -> str:
    """For its colour."""
    for kind, pattern in {
        "input": "embed|position",
        "norm": "norm",
        "network": "feed|mlp|ffn|glu",
        "linear": "linear|conv",
    }.items():
        if re.search(pattern, call.title.lower()):
            return kind
    return "other"


def side_by_side(attentions: list[Heads]) -> list[tuple[list[int], Heads]]:
    """Single heads that are modules of their own, and get the same input, are one layer."""
    found: list[tuple[list[int], Heads]] = []
    for number, one in enumerate(attentions):
        numbers, last = found[-1] if found else ([], one)
        is_sibling = one.name != last.name and one.name.rpartition(".")[0] == last.name.rpartition(".")[0]
        if is_sibling and one.given is last.given and len(one.weights) == 1 and one.sizes == last.sizes:
            parts = {
                part: torch.cat([getattr(last, part), getattr(one, part)]) for part in (*VECTORS, *SQUARES, "weights")
            }
            found[-1] = ([*numbers, number], last._replace(**parts))  # type: ignore[arg-type]
        else:
            found.append(([number], one))
    return found


def size_of(one: Heads, side: int) -> int:
    """In bytes, at most. `beyond` keeps two numbers for each key that it names."""
    squares = 3 * one.weights[:, :side, :side].numel()
    vectors = sum(getattr(one, part)[:, :side].numel() for part in VECTORS)
    named = 2 * MOST_NAMED * (len(one.weights) + 1) * min(side, one.sizes[0])
    return 4 * (squares + vectors + named)


def scale_of(one: Heads) -> float | None:
    """What the products were multiplied by. It is read from their differences, as a row may be shifted as a whole."""
    is_seen = one.scores > -1e3
    differences = (one.scores.diff() / one.products.diff())[is_seen[..., 1:] & is_seen[..., :-1]]
    for ratios in (differences, (one.scores / one.products)[is_seen]):
        if ratios.isfinite().any():
            return float(ratios[ratios.isfinite()].median())
    return None
