"""Probes for `Embedding` and `PositionEncoding`."""

from __future__ import annotations

import math

import torch
import torch.nn as nn
from torch import Tensor

from dm_labs.homework.bench import Bench
from dm_labs.homework.building import build
from dm_labs.homework.probes import measure
from dm_labs.homework.probes.masking import attempt
from dm_labs.homework.probes.measure import close, short, unmoved
from dm_labs.homework.results import Unchecked, Wrong


def embedding(bench: Bench) -> None:
    vocab, width = bench.sizes.vocab, bench.sizes.width
    module = build(bench)
    call = bench.caller(module)

    def run(ids: Tensor) -> Tensor:
        return call([*ids.shape, width], x=ids)

    ids = torch.arange(vocab - 20, vocab).reshape(2, 10)
    measure.trains_and_repeats(module, lambda: run(ids))
    output = run(ids)
    if not close(run(ids.flip(1)).flip(1), output):
        raise Unchecked("a word's vector depends on its place, so this is more than the lessons' Embedding")
    tables = [weight for weight in module.parameters() if weight.dim() == 2 and len(weight) >= vocab]
    if not tables or tables[0].size(1) != width:
        raise Unchecked(f"it has no [{vocab}, {width}] table of weights to compare its output with")
    rows = tables[0][ids]
    factor = float((output * rows).sum() / (rows * rows).sum())
    root, spread = math.sqrt(width), float(output.std())
    if not close(output, rows * factor):
        raise Unchecked("its output is not a multiple of the rows of its table")
    if math.isclose(factor, 1, rel_tol=1e-3):
        if math.isclose(spread, 1 / root, rel_tol=0.25):
            raise Wrong(f"words have standard deviation {spread:.2f}, not 1: the factor sqrt(d_model) is missing")
        bench.notes.append("does not multiply by sqrt(d_model), as the paper does. It trains fine")
    elif not math.isclose(factor, root, rel_tol=1e-3):
        raise Wrong(f"multiplies the vectors by {factor:.4g} where sqrt(d_model) = sqrt({width}) = {root:.4g}")
    elif spread > 2:
        bench.notes.append(
            f"words start oversized (standard deviation {spread:.1f} at width {width}), so they drown the positions "
            "at first. The lessons start the table at d_model ** -0.5"
        )
    if len(tables[0]) == vocab and attempt(lambda: run(ids + 1) is not None):
        bench.notes.append(f"id {vocab}, outside a vocabulary of {vocab}, silently gets another word's vector")


def waves(length: int, width: int) -> Tensor:
    """The paper's table, [length, width]."""
    feature = torch.arange(width)
    angle = torch.arange(length)[:, None] / 10000 ** ((feature - feature % 2) / width)
    return torch.where(feature % 2 == 0, angle.sin(), angle.cos())


def positions_added(bench: Bench, module: nn.Module) -> Tensor:
    """[2, 7, width]: what the module adds to the words, or gives its caller to add."""
    call, width = bench.caller(module), bench.sizes.width
    x, ids = torch.randn(2, 7, width), torch.randint(4, 20, (2, 7))

    def is_table(given: Tensor) -> bool:
        table = call(None, x=given)
        return table.shape[-2:] == x.shape[1:] and unmoved(table, call(None, x=measure.changed_at(given, slice(None))))

    if attempt(is_table, x) is not None:  # it takes vectors
        given, table_alone = x, call(None, x=x).dim() == 2
    else:
        from_ids = attempt(is_table, ids)
        if from_ids is False:
            raise Unchecked(
                "it takes token ids, and its result depends on them: it is more than the lessons' positions"
            )
        given, table_alone = ids, bool(from_ids)
    if table_alone:
        bench.notes.append("returns the table alone, and leaves the adding to its caller")
        bench.given -= {"width", "max_len"}  # the checks on the table's edges pass vectors
        return call(None, x=given).expand_as(x)
    if unmoved(call(None, x=x), call(None, x=-x)):
        raise Wrong("the output does not depend on the words: return x + the positions, not the positions alone")
    measure.trains_and_repeats(module, lambda: call(x.shape, x=x))
    added = call(x.shape, x=torch.zeros_like(x))
    words = call(x.shape, x=x) - added
    if close(words, x * math.sqrt(width)):
        bench.notes.append("multiplies the words by sqrt(d_model) itself, so Embedding must not do so too")
    elif not close(words, x):
        raise Wrong("the output is not the words plus a pattern of positions: they should be added, x + pe")
    return added


def position_encoding(bench: Bench) -> None:
    width, module = bench.sizes.width, build(bench)
    added = positions_added(bench, module)
    expected = waves(7, width)
    if any(weight.requires_grad for weight in module.parameters()):
        bench.notes.append("learns its positions, where the paper's are fixed. It trains fine")
    elif close(added[:, 0], expected[:2]) and close(added, added[:, :1]):
        bench.notes.append(
            "counts positions along the first axis, which is right only for [length, batch, width]. "
            "On the lessons' [batch, length, width], every word of a sentence would get the same position"
        )
    elif unmoved(added, added[:, :1]):
        raise Wrong("every position gets the same vector, so the model cannot know the order: no position is added")
    elif close(added, expected.expand_as(added)):
        check_table_edges(bench)
    else:
        sines, cosines = expected[:, 0::2], expected[:, 1::2]
        layouts = [torch.cat([sines, cosines], 1), torch.cat([cosines, sines], 1), waves(8, width)[1:]]
        layouts.append(torch.stack([cosines, sines], 2).flatten(1))
        if not any(close(added, layout.expand_as(added)) for layout in layouts):
            position, feature = divmod(int((added - expected).abs().amax(0).gt(5e-4).flatten().byte().argmax()), width)
            raise Wrong(
                f"at width {width}, position {position} from feature {feature} is "
                f"{short(added[-1, position, feature : feature + 3])}, not "
                f"{short(expected[position, feature : feature + 3])}: features 2i and 2i + 1 are the sine and cosine "
                "of position / 10000^(2i / d_model)"
            )
        bench.notes.append("has the paper's waves in another order, or counts from 1. It trains fine")


def check_table_edges(bench: Bench) -> None:
    """An odd width, and a sentence longer than the table. Refusing either is fine; a wrong number is not."""

    def is_right(length: int, width: int, max_len: int) -> bool:
        output = bench.caller(build(bench, width=width, max_len=max_len))(None, x=torch.zeros(1, length, width))
        return output.shape == (1, length, width) and close(output[0], waves(length, width))

    if "width" in bench.given and attempt(is_right, 4, 5, 10) is False:
        raise Wrong(f"at the odd width 5, position 1 is not {short(waves(2, 5)[1])}: there is one cosine fewer")
    if "max_len" in bench.given and attempt(is_right, 11, bench.sizes.width, 10) is False:
        raise Wrong("11 tokens on a table of max_len=10 gave a wrong result without an error: the table ran out")
