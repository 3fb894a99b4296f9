"""Probes for `Embedding` and `PositionEncoding`."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.building import Caller, build
from dm_labs.homework.checking.probes import measure
from dm_labs.homework.checking.probes.masking import attempt
from dm_labs.homework.checking.probes.measure import close, short, unmoved
from dm_labs.homework.checking.recognition import NORM
from dm_labs.homework.checking.results import Inexact, Misfit, Unchecked, Wrong
from dm_labs.homework.language import tr


def embedding(bench: Bench) -> None:
    vocab, width = bench.sizes.vocab, bench.sizes.width
    module = build(bench)
    call = Caller(bench, module)

    def run(ids: Tensor) -> Tensor:
        return call([*ids.shape, width], x=ids)

    ids = torch.arange(1, 21).reshape(2, 10)
    measure.trains_and_repeats(module, lambda: run(ids))
    measure.words_are_apart(
        run, ids, tr("changing one word changed the output for other words: each id is looked up on its own")
    )
    for name in measure.children_idle(module, measure.weights_idle(module, lambda: run(ids))):
        if not bench.subject.says("(?i).*(segment|type).*"):
            raise Wrong(tr("`{name}` has no effect on the output: it is never added", name=name))
    tables = [weight for weight in module.parameters() if weight.dim() == 2 and len(weight) > 20]
    tables.sort(key=lambda table: abs(len(table) - vocab))
    if not tables or tables[0].size(1) != width:
        raise Unchecked(
            tr("it has no [{vocab}, {width}] table of weights to compare its output with", vocab=vocab, width=width)
        )
    output, rows = run(ids) - run(ids.flip(0)), tables[0][ids] - tables[0][ids.flip(0)]  # any positions cancel out
    factor = float((output * rows).sum() / (rows * rows).sum())
    root = math.sqrt(width)
    spread = factor * float(tables[0].std())
    if not close(output, rows * factor):
        if not bench.subject.says(NORM):
            raise Unchecked(tr("its output is not a multiple of the rows of its table"))
        return bench.notes.append(tr("normalises the vectors, as BERT does"))
    added = run(ids) - factor * tables[0][ids]
    if not close(added, torch.zeros_like(added)):
        bench.remarks.append(tr("adds the positions too"))
        if bench.subject.says("sin"):
            check_waves(bench, added[:, :7])
    if math.isclose(factor, 1, rel_tol=1e-3):
        if bench.find("LanguageModel"):
            return  # GPT and Llama do without the factor
        if math.isclose(spread, 1 / root, rel_tol=0.1):
            raise Inexact(
                tr(
                    "words have standard deviation {spread:.2f}, not 1: the factor sqrt(d_model) is missing",
                    spread=spread,
                )
            )
        bench.notes.append(tr("does not multiply by sqrt(d_model), as the paper does. It trains fine"))
    elif not math.isclose(factor, root, rel_tol=1e-3):
        raise Inexact(
            tr(
                "multiplies the vectors by {factor:.4g} where sqrt(d_model) = sqrt({width}) = {root:.4g}",
                factor=factor,
                width=width,
                root=root,
            )
        )
    elif spread > 2:
        bench.notes.append(
            tr(
                "words start oversized (standard deviation {spread:.1f} at width {width}), "
                "so they drown the positions at first. The lessons start the table at d_model ** -0.5",
                spread=spread,
                width=width,
            )
        )
    if len(tables[0]) == vocab and attempt(lambda: run(ids + vocab - 20) is not None):
        bench.cautions.append(
            tr("id {vocab}, outside a vocabulary of {vocab}, silently gets another word's vector", vocab=vocab)
        )


def waves(length: int, width: int) -> Tensor:
    """The paper's table, [length, width]."""
    feature = torch.arange(width)
    angle = torch.arange(length)[:, None] / 10000 ** ((feature - feature % 2) / width)
    return torch.where(feature % 2 == 0, angle.sin(), angle.cos())


def positions_added(bench: Bench, module: Any) -> Tensor:
    """[2, 7, width]: what the module adds to the words, or gives its caller to add."""
    call = Caller(bench, module)
    width = bench.sizes.width
    x = torch.randn(2, 7, width)
    places = torch.arange(7).repeat(2, 1)
    options = [x] if attempt(lambda: call.raw(x=x) is not None) else [x, places, 7]
    given: Any = bench.choose("vectors, places or a length", options) if call.takes("x") else 7
    table, others = (call.raw(x=one, max_len=7) for one in (given, -x if given is x else given))
    if table is None:
        raise Misfit(tr("returned None: is the `return` missing?"))
    table = torch.as_tensor(table)
    is_alone = given is not x or (unmoved(table, torch.as_tensor(others)) and not bench.subject.has_lessons_name)
    if is_alone or table.dim() == 2:
        if given is places and not unmoved(table[..., :2, :], call.raw(x=places * (places < 2))[..., :2, :]):
            raise Unchecked(
                tr("it takes token ids, and its result depends on them: it is more than the lessons' positions")
            )
        if bench.subject.is_module:
            bench.notes.append(tr("returns the table alone, and leaves the adding to its caller"))
        bench.given -= {"width", "max_len"}  # the checks on the table's edges pass vectors
        table = table[0] if table.dim() == 3 and len(table) <= 2 else table.squeeze(1)
        if table.dim() != 2 or table.size(1) != width:
            raise Unchecked(tr("returned shape {shape}, which is no table of positions", shape=list(table.shape)))
        return table[:7].float().expand_as(x)
    if unmoved(call(None, x=x), call(None, x=-x)):
        raise Wrong(tr("the output does not depend on the words: return x + the positions, not the positions alone"))
    if bench.subject.is_module:
        measure.trains_and_repeats(module, lambda: call(x.shape, x=x))
    added = call(x.shape, x=torch.zeros_like(x))
    words = call(x.shape, x=x) - added
    if close(words, x * math.sqrt(width)):
        bench.notes.append(tr("multiplies the words by sqrt(d_model) itself, so Embedding must not do so too"))
    elif not close(words, x):
        raise Wrong(tr("the output is not the words plus a pattern of positions: they should be added, x + pe"))
    return added


def position_encoding(bench: Bench) -> None:
    module = build(bench) if bench.subject.is_module else bench.subject.value
    added = positions_added(bench, module)
    if bench.subject.is_module and any(weight.requires_grad for weight in module.parameters()):
        bench.notes.append(tr("learns its positions, where the paper's are fixed. It trains fine"))
    elif check_waves(bench, added) and bench.subject.is_module:
        check_table_edges(bench)


def check_waves(bench: Bench, added: Tensor) -> bool:
    """Whether they are just the paper's."""
    width = bench.sizes.width
    expected = waves(7, bench.sizes.width)
    if close(added[:, 0], expected[:2]) and close(added, added[:, :1]):
        bench.cautions.append(
            tr(
                "counts positions along the first axis, which is right only for [length, batch, width]. "
                "On the lessons' [batch, length, width], every word of a sentence would get the same position"
            )
        )
    elif unmoved(added, added[:, :1]):
        raise Wrong(tr("every position gets the same vector, so the model cannot know the order: no position is added"))
    elif close(added, expected.expand_as(added)):
        return True
    else:
        sines, cosines = expected[:, 0::2], expected[:, 1::2]
        layouts = [torch.cat([sines, cosines], 1), torch.cat([cosines, sines], 1), waves(8, width)[1:]]
        angles = torch.arange(7)[:, None] / 10000 ** torch.linspace(0, 1, width // 2)  # as in tensor2tensor
        layouts += [torch.stack([cosines, sines], 2).flatten(1), torch.cat([angles.sin(), angles.cos()], 1)]
        layouts += [expected * (torch.arange(7) > 0)[:, None]]  # position 0 is kept for padding
        if not any(close(added, layout.expand_as(added)) for layout in layouts):
            position, feature = divmod(int((added - expected).abs().amax(0).gt(5e-4).flatten().byte().argmax()), width)
            raise Inexact(
                tr(
                    "at width {width}, position {position} from feature {feature} is {found}, not {expected}: "
                    "features 2i and 2i + 1 are the sine and cosine of position / 10000^(2i / d_model)",
                    width=width,
                    position=position,
                    feature=feature,
                    found=short(added[-1, position, feature : feature + 3]),
                    expected=short(expected[position, feature : feature + 3]),
                )
            )
        bench.notes.append(tr("has the paper's waves in another order, or counts from 1. It trains fine"))
    return False


def check_table_edges(bench: Bench) -> None:
    """An odd width, and a sentence longer than the table. Refusing either is fine; a wrong number is not."""

    def is_right(length: int, width: int, max_len: int) -> bool:
        output = Caller(bench, build(bench, width=width, max_len=max_len))(None, x=torch.zeros(1, length, width))
        return output.shape == (1, length, width) and close(output[0], waves(length, width))

    if "width" in bench.given and attempt(is_right, 4, 5, 10) is False:
        raise Inexact(
            tr(
                "at the odd width 5, position 1 is not {expected}: there is one cosine fewer",
                expected=short(waves(2, 5)[1]),
            )
        )
    if "max_len" in bench.given and attempt(is_right, 11, bench.sizes.width, 10) is False:
        raise Inexact(tr("11 tokens on a table of max_len=10 gave a wrong result without an error: the table ran out"))
