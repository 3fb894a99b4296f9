"""attention: softmax(Q K^T / sqrt(d_k)) V, where a mask hides keys before the softmax. A single head is one too."""

from __future__ import annotations

import contextlib

from dm_labs.homework.checking.outcomes import Unchecked, Wrong
from dm_labs.homework.checking.recognition import CAUSAL
from dm_labs.homework.checking.rules import contracts, conventions, masking, methods, mixing, reading
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.numbers import close
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr


def mask_changes_only_the_hidden(trial: Trial) -> None:
    """A mask that hides nothing must be as good as none."""
    seen = {mask: mask.all_seen(len(trial.x)) for mask in trial.masks if mask.meetings}
    without = None
    with contextlib.suppress(Exception):  # it may insist on a mask
        without = trial.run(given={mask.name: None for mask in seen})
    if not seen or without is None or not close(trial.output(), trial.base.output):
        return
    output = trial.run(seen).output
    if output.isnan().any():
        raise Wrong(tr("a mask that hides nothing gave NaN: 0 * -inf is NaN. Fill the hidden scores with masked_fill"))
    if not close(output, without.output) and not any(map(methods.hides_future, without.mixings)):
        raise Wrong(
            tr(
                "a mask that hides nothing changed the output: is the masked copy added, with +=? "
                "Or do the two branches differ in their scale or softmax?"
            ),
            next(iter(seen)).stack,
        )


def own_triangle_hides(trial: Trial) -> None:
    """For one that takes no mask."""
    if trial.masks or masking.is_causal(trial):
        return
    if trial.subject.says(CAUSAL) and not trial.subject.says("If|IfExp|is_causal"):
        raise Wrong(
            tr(
                "a word's output changed with a later word, in spite of its causal mask: "
                "look at the triangle, the fill (-inf), the softmax's axis, "
                "and the transposes that split and merge the heads"
            )
        )
    trial.cautions.append(tr("takes no mask, so it can hide neither padding nor the future"))


def takes_unequal_lengths(trial: Trial) -> None:
    if "key" not in trial.inputs or trial.inputs["key"].size(1) != trial.x.size(1) or masking.is_causal(trial):
        return
    seen = {mask.name: mask.shown(trial.x[:, :-1].shape[:2]) for mask in trial.masks if mask.theirs is not None}
    try:
        trial.run(given=seen, x=trial.x[:, :-1])
    except Exception as error:
        attentions = trial.submission.pieces("MultiHeadAttention")
        decoders = trial.submission.pieces("DecoderLayer")
        is_cross = any(trial.subject in one.uses and len({*attentions} & {*one.uses}) == 1 for one in decoders)
        if is_cross or (attentions == [trial.subject] and decoders):
            raise Unchecked(
                tr(
                    "it works on equal lengths, but failed with fewer queries than keys, as in cross-attention "
                    "({error}): is the query's length used for the keys? Add such a call of your own to have it judged",
                    error=error,
                )
            ) from None
        trial.notes.append(tr("needs as many keys as queries, so it could not serve as cross-attention"))


def note_the_fill(trial: Trial) -> None:
    """Two choices of the usual course code that train well."""
    for mask in [mask for mask in trial.masks if mask.meetings and not mask.is_lengths][:1]:
        for blind in trial.run({mask: ~mask.all_seen(len(trial.x))}).mixings[:1]:
            assert blind.found.scores is not None
            if -1e30 < float(blind.found.scores.min()) < -65504:
                trial.notes.append(tr("hides keys with a fixed number such as -1e9, which can overflow in float16"))
            if blind.weights.isnan().any():
                trial.cautions.append(
                    tr(
                        "a query with every key hidden gives NaN. The lessons give zeros: they fill the scores with "
                        "torch.finfo(scores.dtype).min, and then the hidden weights with 0"
                    )
                )
            elif blind.weights.any():
                trial.notes.append(
                    tr("a query with every key hidden looks at all of them, where the lessons give zeros")
                )


def rotates_queries_and_keys(trial: Trial) -> None:
    """With rotary positions and one vector at every place, a score depends on the distance alone."""
    if not trial.subject.says("(?i).*(rope|rotary|rotate|freqs).*", deep=True) or not trial.base.mixings:
        return
    if trial.submission.failed & {*trial.submission.pieces("RotaryPositions")}:
        return
    found = trial.run(**dict.fromkeys(trial.inputs, trial.x[:, :1].expand_as(trial.x))).mixings[0].found  # type: ignore[arg-type]
    assert found.value is not None
    scores = found.query @ found.key.transpose(-2, -1)
    if not close(found.value, found.value[..., :1, :]):
        raise Wrong(tr("equal values did not come out as they went in: only queries and keys are rotated, not values"))
    if not close(scores[..., 1:, 1:], scores[..., :-1, :-1]) and not trial.call.values.made_up:
        raise Wrong(
            tr(
                "moving a query and a key one place on changed their score, "
                "which should depend on their distance alone: rotate both alike, by position * frequency"
            )
        )


TESTS = [
    *BASICS,
    contracts.returns_mix_and_weights,
    mixing.attends,
    mixing.weights_sum_to_one,
    mixing.inputs_keep_their_roles,
    mixing.heads_keep_their_tokens,
    *reading.READING,
    mask_changes_only_the_hidden,
    mixing.scores_are_scaled,
    conventions.reads_own_masks,
    *masking.MASKS,
    masking.triangle_is_obeyed,
    own_triangle_hides,
    masking.triangle_holds_in_training,
    rotates_queries_and_keys,
    takes_unequal_lengths,
    note_the_fill,
]
