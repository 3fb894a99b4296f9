"""What a diagnosis is made of."""

from __future__ import annotations

from typing import TYPE_CHECKING, Dict, Iterable, NamedTuple

from dm_labs.homework.language import tr

if TYPE_CHECKING:
    from dm_labs.recording.places import Stack

P2, P9 = "dm_projects/p2_translate.py", "dm_projects/p9_forecast.py"
P0, P4, P5 = "dm_projects/p0_reverse.py", "dm_projects/p4_gpt.py", "dm_projects/p5_llama.py"
DM02, DM07, DM08 = "dm02_encoder_element.py", "dm07_decoder.py", "dm08_output.py"

# Each finding's stable name, and what to reread for it. A cause stands before the findings that it can lead to.
REREAD = {
    "batch_mixed": DM02,
    "row_position": "dm01_input.py",
    "future_read": DM07,
    "padding_read": "dm05_encoder.py",
    "source_unused": "dm06_decoder_layer.py",
    "target_not_shifted": DM07,
    "target_shifted_twice": DM07,
    "softmax_twice": DM08,
    "raw_scores_to_nll": DM08,
    "wrong_ignore_index": P2,
    "padding_counted": P2,
    "end_token_ignored": P2,
    "target_broadcast": P9,
    "gradients_not_cleared": P2,
    "gradients_cleared_early": P2,
    "no_step": P2,
    "weights_not_in_optimizer": DM02,
    "weights_without_gradient": "dm03_encoder_sublayer.py",
    "update_too_small": P2,
    "update_too_large": P2,
    "nan": DM02,
    "dropout_in_validation": "dm04_encoder_layer.py",
    "dropout_off_in_training": "dm04_encoder_layer.py",
    "validation_overlap": "dm_projects/p1_text.py",
    "dropout_in_decoding": "dm04_encoder_layer.py",
    "start_token": P2,
    "source_tokens": P2,
    "padded_prompt": P4,
    "wrong_position": P0,
    "wrong_token": P0,
    "prefix_lost": P0,
    "decoding_mask": DM07,
    "cache_positions": P5,
    "decoding_differs": "dm09_transformer.py",
    "first_loss": DM08,
    "loss_trend": P2,
}
ORDER = ("wrong", "suspect", "ok", "unchecked")  # of the report


class Seen(NamedTuple):
    """The outcome of one test, before it is worded for the report."""

    name: str
    verdict: str
    message: str = ""
    stack: Stack = ()


def unchecked(why: str, *names: str) -> list[Seen]:
    return [Seen(name, "unchecked", why) for name in names]


def not_measured(error: Exception, *names: str) -> list[Seen]:
    return unchecked(tr("It could not be measured ({error}).", error=" ".join(repr(error).split())[:120]), *names)


class Results(Dict[str, Seen]):
    """What stands so far, for each finding."""

    def keep(self, results: Iterable[Seen]) -> None:
        """Of several tests of one thing, the gravest stands."""
        for seen in results:
            if seen.name not in self or ORDER.index(seen.verdict) < ORDER.index(self[seen.name].verdict):
                self[seen.name] = seen

    def replace(self, results: Iterable[Seen]) -> None:
        self.update((seen.name, seen) for seen in results)

    def verdict(self, name: str) -> str:
        return self[name].verdict if name in self else "unchecked"

    def has_alarm(self, *names: str) -> bool:
        return any(self.verdict(name) in ("wrong", "suspect") for name in names)
