"""Find a form of mask that a student's module obeys, or say what it does with masks instead."""

from __future__ import annotations

import functools
import itertools
from typing import Callable, NamedTuple, Optional

import torch
from torch import Tensor

from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.checking.probes.masks import not_ours, own_masks
from dm_labs.homework.checking.probes.measure import changed_at, close, unmoved
from dm_labs.homework.checking.results import Unchecked, Wrong
from dm_labs.homework.language import tr

LENGTH = 5
MAKES_MASKS = (
    r"tri[lu]|Invert|(make|create|get|gen|build).*mask.*"  # such a model is tested with the masks that it makes
)
TORCHS = r"MultiheadAttention|Transformer(En|De)coderLayer"
FORMS = ("bQk", "bqk", "bHQk", "bHqk", "bhqk", "bk")
Masked = Callable[[Tensor, Optional[Tensor]], Tensor]  # (a batch of sentences, their mask) -> output


class Style(NamedTuple):
    """One way to write a mask down."""

    axes: str  # batch, head, query, key; a capital is left at size 1 where the mask allows
    dtype: torch.dtype
    convention: str
    heads: int

    def write(self, seen: Tensor, queries: int) -> Tensor:
        """From bool [batch, 1 or queries, keys]."""
        if self.convention == "lengths":
            return seen.sum(-1).squeeze(1)
        if "q" in self.axes:
            seen = seen.expand(-1, queries, -1)
        if len(self.axes) == 4:
            seen = seen[:, None].expand(-1, self.heads if "h" in self.axes else 1, -1, -1)
        elif self.axes == "bk":
            seen = seen[:, -1]
        elif self.axes == "qk":
            seen = seen[0]
        if self.convention == "additive":
            return torch.zeros(seen.shape).masked_fill(~seen, float("-inf"))
        return (seen if self.convention == "zero hides" else ~seen).to(self.dtype).contiguous()


def styles(bench: Bench, forms: tuple[str, ...] = FORMS) -> list[Style]:
    """The lessons' own style first."""
    names = [argument.arg for function in bench.subject.functions for argument in function.args.args]
    if any(name.endswith(("lengths", "lens", "valid_len")) for name in names):
        return [Style("bQk", torch.long, "lengths", bench.sizes.heads)]
    kinds = [*itertools.product((torch.bool, torch.float32, torch.long), ["zero hides"])]
    kinds += [(torch.bool, "one hides"), (torch.long, "one hides"), (torch.float32, "additive")]
    return [Style(axes, dtype, convention, bench.sizes.heads) for dtype, convention in kinds for axes in forms]


def padded(lengths: list[int], keys: int = LENGTH) -> Tensor:
    return (torch.arange(keys) < torch.tensor(lengths)[:, None])[:, None]  # [batch, 1, keys]


def causal(batch: int, length: int = LENGTH) -> Tensor:
    return (torch.ones(batch, length, length).tril()) == 1


def attempt(test: Callable[..., bool], *arguments: object) -> bool | None:
    """None if the student's code refuses these arguments, which is no fault while it accepts others."""
    try:
        return test(*arguments)
    except Exception:
        return None


def recurs(error: Exception, with_a_mask: Callable[[], object]) -> bool:
    """Whether an error has nothing to do with the lack of a mask."""
    try:
        with_a_mask()
    except Exception as again:
        return str(again) == str(error)
    return False


def without_mask(bench: Bench, run: Masked, x: Tensor, is_pooled: bool = False) -> Callable[[Tensor], Tensor]:
    """Run with nothing hidden: with None, or if the code insists on a mask, with one that shows everything."""
    try:
        run(x, None)
        return lambda x: run(x, None)
    except Exception as error:
        if recurs(error, lambda: run(x, styles(bench)[0].write(padded([LENGTH] * len(x)), LENGTH))):
            raise

        def shown(style: Style, x: Tensor) -> Tensor:
            return run(x, style.write(padded([x.size(1)] * len(x), x.size(1)), x.size(1)))

        def is_obeyed(style: Style) -> bool:
            mask = style.write(padded([3] * len(x)), LENGTH)
            hidden_changed = changed_at(x, slice(None), slice(3, None))
            return close(run(hidden_changed, mask)[:, :3], run(x, mask)[:, :3])

        for style in sorted(styles(bench, (*FORMS, "qk")), key=lambda style: not attempt(is_obeyed, style)):
            outcome = attempt(sees_others, functools.partial(shown, style), x)
            if outcome or (is_pooled and outcome is not None):
                return functools.partial(shown, style)
        raise


def sees_others(run: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    return not unmoved(run(changed_at(x, slice(None), 0))[:, 1:], run(x)[:, 1:])


def hides_future(run: Masked, x: Tensor, style: Style | None) -> bool:
    """Under a causal mask in that style, or else of its own accord."""
    mask = style and style.write(causal(len(x)), LENGTH)
    before, after = run(x, mask), run(changed_at(x, slice(None), 2), mask)
    return close(after[:, :2], before[:, :2]) and not unmoved(after[:, 3:], before[:, 3:])


def check_future(bench: Bench, run: Masked, x: Tensor, takes_mask: bool) -> Style | None:
    """A word sees the past, and not the future. Returns the style of mask that it needs for that, if any."""
    outcomes = set()
    for style in [None, *(styles(bench, (*FORMS[:-1], "qk")) if takes_mask else [])]:
        outcome = attempt(hides_future, run, x, style)
        if outcome:
            return style
        outcomes |= {outcome} if style else set()
    if not takes_mask and bench.subject.says(TORCHS, deep=True):
        raise Wrong(
            tr(
                "a word's output changed with a later word, or not with an earlier one: "
                "self-attention needs a causal mask, which lets each word see itself and the past. "
                "PyTorch's own layers hide where a mask is True or -inf"
            )
        )
    if not takes_mask:
        raise Wrong(
            tr(
                "a word's output changed with a later word, or not with an earlier one: "
                "self-attention needs a causal mask, which lets each word see itself and the past"
            )
        )
    if False not in outcomes:
        raise Unchecked(tr("it does not take a causal mask in any of the usual forms"))
    raise Wrong(
        tr(
            "under a causal mask, a word's output changed with a later word, or not with an earlier one: "
            "the target mask does not reach self-attention"
        )
    )


def check_padding_by_id(bench: Bench, run: Callable[[Tensor], Tensor], source: Tensor) -> None:
    """For a model that takes no mask, and so must find the padding itself."""

    def hides(pad: int) -> bool:
        bare = run(source[:, :3])
        return close(run(torch.cat([source[:, :3], torch.full((2, 2), pad)], 1))[:, : bare.size(1)], bare)

    outcomes = [] if source.is_floating_point() else [attempt(hides, pad) for pad in range(4)]
    if not any(outcomes):
        masks_it = bench.subject.says("(?i)(src|source|enc|pad).*mask") and bench.subject.says("NotEq|Eq|eq|ne")
        if masks_it and outcomes and outcomes[0] is False and "pad" in bench.given:
            raise Wrong(
                tr("padding the source changed the output: its mask is wrong, or does not reach every attention")
            )
        bench.cautions.append(tr("takes no mask for the source, so it cannot hide padding"))


def check_masking_in_training(run: Masked, x: Tensor, style: Style | None) -> None:
    """`run` has its dropout on. With the same random draws, a later word must still change nothing before it."""
    mask = style and style._replace(axes=style.axes.replace("Q", "q")).write(causal(2), LENGTH)

    def seeded(x: Tensor) -> Tensor:
        torch.manual_seed(1)
        return run(x, mask)[:, :2]

    later_changed = changed_at(x, slice(None), slice(2, None))
    if (style is None or style.axes != "bk") and attempt(lambda: close(seeded(x), seeded(later_changed))) is False:
        raise Wrong(
            tr(
                "in train mode, a word's output changed with a hidden word: "
                "dropout on the masked scores turns some of them into 0, which softmax lets through. "
                "Apply dropout to the weights, after the softmax"
            )
        )


def check_masking(bench: Bench, run: Masked, x: Tensor, cause: Callable[[Style], str]) -> Style:
    """A padded sentence must equal itself run alone, and a causal mask must hide the future."""
    # A batch as large as the number of heads is where a mask can land on the heads without an error.
    batches = [x, changed_at(x[[0, 1] * bench.sizes.heads][: max(bench.sizes.heads, 3)], slice(2, None))]
    plain = without_mask(bench, run, batches[0])

    def hides_padding(x: Tensor, style: Style, same: bool = False) -> bool:
        lengths = [3 if same else (3, LENGTH, 2)[sentence % 3] for sentence in range(len(x))]
        output = run(x, style.write(padded(lengths), LENGTH))
        return all(close(output[i, :n], plain(x[:, :n])[i]) for i, n in enumerate(lengths[:3]))

    def lands_on_heads(style: Style) -> bool:
        x = batches[1]
        masks = [style.write(padded([first] + [LENGTH] * (len(x) - 1)), LENGTH) for first in (LENGTH, 2)]
        return gap_is_real(run(x, masks[1])[1], run(x, masks[0])[1])

    for style in styles(bench):
        if all(attempt(hides_padding, x, style) for x in batches):
            break
    else:
        for style in styles(bench, ("bQk", "bqk")):
            if attempt(hides_padding, batches[1], style, True) and attempt(lands_on_heads, style):
                raise Wrong(
                    tr(
                        "sentence 2's output changed when sentence 1's padding changed: "
                        "the mask lands on the head axis. A [batch, queries, keys] mask needs unsqueeze(1), "
                        "not unsqueeze(0)"
                    )
                )
        accepted = [style for style in styles(bench) if attempt(hides_padding, batches[0], style) is not None]
        for style in styles(bench, ("qk",)):
            if attempt(hides_future, run, batches[0], style) and attempt(hides_padding, batches[0], style, True):
                bench.cautions.append(
                    tr("takes only one [queries, keys] mask for a whole batch, so it cannot hide padding")
                )
                return style
        if not accepted:
            hides_padding(batches[0], styles(bench)[0])  # let the error be seen
            raise Unchecked(tr("it accepts none of the usual forms of mask"))
        raise Wrong(what_instead(run, plain, batches[0], accepted[0], cause))

    if bench.subject.piece.name == "MultiHeadAttention" and len(style.axes) == 4:
        if attempt(lands_on_heads, style._replace(axes="bQk")):
            if own_masks(bench).get("padding_mask", (None, 0))[1] == 3:
                raise Wrong(
                    tr(
                        "with the 3-D mask that your padding_mask makes, "
                        "sentence 2's output changed when sentence 1's padding changed: "
                        "the mask lands on the head axis. A [batch, queries, keys] mask needs unsqueeze(1), "
                        "not unsqueeze(0)"
                    )
                )
            bench.remarks.append(tr("give it 4-D masks only: a [batch, queries, keys] mask would land on the heads"))
    square = style._replace(axes=style.axes.replace("Q", "q"))
    if style.axes != "bk" and attempt(hides_future, run, batches[0], square) is False:
        raise Wrong(
            tr("under a causal mask, a word's output changed with a later word: each query needs its own mask row")
        )
    judge_reading(
        bench,
        style,
        bench.subject.name == "attention" and bool(attempt(hides_padding, x, style._replace(dtype=torch.long))),
    )
    return style


def gap_is_real(a: Tensor, b: Tensor) -> bool:
    return bool(a.isfinite().all()) and not close(a, b)


def what_instead(
    run: Masked, plain: Callable[[Tensor], Tensor], x: Tensor, style: Style, cause: Callable[[Style], str]
) -> str:
    if close(run(x, style.write(padded([3] * len(x)), LENGTH)), plain(x)):
        return tr("hiding 2 of 5 words changed nothing: the mask is ignored. Is it passed on, and is the result kept?")
    return cause(style)


def judge_reading(bench: Bench, style: Style, takes_numbers: bool = False) -> None:
    """PyTorch's conventions are a choice, unless the student's own masks follow the lessons'."""
    if style.convention != "zero hides":
        made = {convention for convention, _ in own_masks(bench).values() if convention}
        settled = style.convention in {*made, *bench.findings.conventions.values(), "lengths"}
        settled |= any(model.piece.stage > 4 and model.says(MAKES_MASKS) for model in bench.findings.definitions)
        if (
            not settled
            and bench.subject.piece.stage == 1
            and (made or (takes_numbers and style.convention == "one hides"))
        ):
            if style.convention == "additive":
                raise Wrong(tr("it adds the mask to the scores, so your own masks of 1 and 0 hide nothing"))
            raise Wrong(tr("it hid the words marked 1 and looked at those marked 0: the mask is read upside down"))
        bench.notes.append(not_ours(style.convention))
    bench.findings.conventions[bench.subject] = style.convention
