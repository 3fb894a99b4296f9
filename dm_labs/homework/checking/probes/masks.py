"""Probes for the two functions that make masks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.checking.probes.measure import short
from dm_labs.homework.checking.results import Misfit, Unchecked, Wrong
from dm_labs.homework.language import tr

IDS = [[5, 6, 7, 8, 9], [4, 9, 7, 0, 0]]


def not_ours(convention: str) -> str:
    """The conventions, by the value that hides a key: 0 (the lessons'), 1 or True, and -inf."""
    return {
        "one hides": tr("uses 1 or True for hidden, as nn.Transformer does; the lessons use 0 for hidden"),
        "lengths": tr("takes each sentence's length, where the lessons take a mask"),
        "additive": tr("uses additive masks (0 seen, -inf hidden), as nn.Transformer does; the lessons use 1 and 0"),
    }[convention]


def as_mask(result: Any) -> Tensor:
    if result is None:
        raise Misfit(tr("returned None: is the `return` missing?"))
    if isinstance(result, tuple):
        raise Unchecked(tr("returned several values, not one mask"))
    return torch.as_tensor(result).double().clamp(min=-1e30)


def convention_of(mask: Tensor, seen: Tensor) -> str | None:
    """The convention, if any, in which `mask` shows just the places in `seen`."""
    if torch.equal(mask, seen.double()):
        return "zero hides"
    if torch.equal(mask, (~seen).double()):
        return "one hides"
    return "additive" if torch.equal(mask == 0, seen) and bool((mask[~seen] < -1000).all()) else None


def made_by(bench: Bench, maker: Definition) -> tuple[Tensor, Tensor]:
    """The mask that a student's function makes, and where it should let a query look."""
    call = Caller(bench, maker.value, maker.piece)
    ids = torch.tensor(IDS)
    if maker.piece.name == "padding_mask":
        return as_mask(call.raw(x=ids, query=ids, key=ids)), ids != 0
    size: Any = bench.choose((maker, "a size, or a batch to measure"), [4, ids[:1, :4], torch.ones(1, 4, 8)])
    return as_mask(call.raw(max_len=size, x=size)), torch.ones(4, 4).tril() == 1


def first_query(mask: Tensor) -> Tensor:
    return mask.reshape(2, -1, 5)[:, 0]


def own_masks(bench: Bench) -> dict[str, tuple[str | None, int]]:
    """The convention and the number of axes of each mask that the student's own functions make."""
    found = {}
    for maker in filter(None, map(bench.find, ("padding_mask", "subsequent_mask"))):
        try:
            mask, seen = made_by(Bench(maker, bench.findings, bench.way._replace(length_first=False)), maker)
            plain = first_query(mask) if maker.piece.name == "padding_mask" else mask.reshape(4, 4)
        except Exception:
            continue  # it gets its own verdict
        found[maker.piece.name] = convention_of(plain, seen), mask.dim()
    return found


def judge_convention(bench: Bench, convention: str, upside_down: str) -> None:
    """Another convention is fine if the student's attention reads masks that way too."""
    if convention == "zero hides":
        return
    readers = set(bench.findings.conventions.values())
    is_passed_as_it_is = not any(bench.subject in user.uses for user in bench.findings.definitions)
    must_agree = bench.subject.has_lessons_name or (readers and is_passed_as_it_is)  # else a caller may turn it round
    if convention not in readers and must_agree and (readers or convention == "one hides"):
        raise Wrong(upside_down)
    bench.notes.append(not_ours(convention))


def padding_mask(bench: Bench) -> None:
    mask, seen = made_by(bench, bench.subject)
    if mask.dim() < 2 or mask.size(0) != 2 or mask.size(-1) != 5:
        raise (Misfit if bench.subject.has_lessons_name else Unchecked)(
            tr("ids of shape [2, 5] gave shape {shape}: expected [2, 1, 5], with the keys last", shape=list(mask.shape))
        )
    call = Caller(bench, bench.subject.value)
    found = short(first_query(mask)[1])
    convention = convention_of(first_query(mask), seen)
    ids = torch.tensor(IDS)
    if convention is None:
        if not call.takes("pad") and first_query(mask).unique().numel() == 1:
            raise Unchecked(
                tr("ids {ids} gave {found}: it hides nothing, unless your padding id is not 0", ids=IDS[1], found=found)
            )
        raise Wrong(
            tr(
                "ids {ids} gave {found}, not [1, 1, 1, 0, 0]: it should hide the padding and nothing else",
                ids=IDS[1],
                found=found,
            )
        )
    if (
        call.takes("pad")
        and convention_of(first_query(as_mask(call.raw(x=ids, query=ids, key=ids, pad=7))), ids != 7) != convention
    ):
        raise Wrong(tr("with a padding id of 7, it did not hide just the 7s: the argument is ignored"))
    judge_convention(
        bench,
        convention,
        tr(
            "ids {ids} gave {found}: the mask is upside down. 1 or True may be looked at, and 0 is hidden",
            ids=IDS[1],
            found=found,
        ),
    )


def subsequent_mask(bench: Bench) -> None:
    mask, seen = made_by(bench, bench.subject)
    if mask.shape[-2:] != (4, 4):
        raise Misfit(tr("size 4 gave shape {shape}: expected [1, 4, 4]", shape=list(mask.shape)))
    mask = mask.reshape(-1, 4, 4)[0]
    row = short(mask[1])
    convention = convention_of(mask, seen)
    if convention is None:
        if convention_of(mask.T, seen) == "zero hides":
            raise Wrong(
                tr(
                    "at size 4, the second row is {row}, not [1, 1, 0, 0]: "
                    "the triangle is upside down, and shows the future in place of the past",
                    row=row,
                )
            )
        if any(convention_of(mask, torch.ones(4, 4).tril(shift) == 1) for shift in (-1, 1)):
            raise Wrong(
                tr(
                    "at size 4, the second row is {row}, not [1, 1, 0, 0]: the diagonal is off by one. "
                    "A word sees itself, and nothing after it",
                    row=row,
                )
            )
        raise Wrong(
            tr("at size 4, the second row is {row}, not [1, 1, 0, 0]: row i should show positions 0 to i", row=row)
        )
    judge_convention(
        bench,
        convention,
        tr(
            "at size 4, the second row is {row}, not [1, 1, 0, 0]: the mask is upside down. "
            "1 or True may be looked at, and 0 is hidden",
            row=row,
        ),
    )
