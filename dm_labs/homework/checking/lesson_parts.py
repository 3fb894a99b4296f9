"""The lessons' own pieces, for those that a student has not written. A written piece is never replaced."""

from __future__ import annotations

from typing import Any, Callable

import torch.nn as nn

import dm01_input as dm01
import dm02_encoder_element as dm02
import dm03_encoder_sublayer as dm03
import dm04_encoder_layer as dm04
import dm05_encoder as dm05
import dm06_decoder_layer as dm06
import dm07_decoder as dm07
import dm08_output as dm08
import dm09_transformer as dm09
from dm_labs.homework.checking.bench import Bench
from dm_labs.homework.pieces import BY_NAME

LESSONS = {
    name: value
    for lesson in (dm01, dm02, dm03, dm04, dm05, dm06, dm07, dm08, dm09)
    for name, value in vars(lesson).items()
    if name in BY_NAME
}


def lessons_part(name: str, settings: dict[str, Any]) -> nn.Module:
    """For a constructor that is handed its parts. It has no dropout."""
    width, heads, d_ff, vocab, count = (settings[role] for role in ("width", "heads", "d_ff", "vocab", "count"))

    def parts(*names: str) -> list[nn.Module]:
        return [lessons_part(name, settings) for name in names]

    arguments: dict[str, Callable[[], list[Any]]] = {
        "Embedding": lambda: [vocab, width],
        "PositionEncoding": lambda: [width, 0.0, 100],
        "MultiHeadAttention": lambda: [width, heads, 0.0],
        "FeedForward": lambda: [width, d_ff, 0.0],
        "EncoderLayer": lambda: [width, *parts("MultiHeadAttention", "FeedForward"), 0.0],
        "DecoderLayer": lambda: [width, *parts("MultiHeadAttention", "MultiHeadAttention", "FeedForward"), 0.0],
        "Encoder": lambda: [*parts("EncoderLayer"), count],
        "Decoder": lambda: [*parts("DecoderLayer"), count],
        "Generator": lambda: [width, vocab],
    }
    part = LESSONS[name](*arguments[name]())
    part.size = width  # where the usual course's stacks look for it
    return part.eval()


def for_the_unwritten(bench: Bench) -> list[tuple[dict[str, Any], str, Any]]:
    """A namespace, a name and the lessons' piece, for each of that name that is blank or could not be imported."""
    findings = bench.findings
    blank = [one for one in bench.used[1:] if one.name in LESSONS and one.first_blank()]
    missing = {word for one in bench.used for word in one.globals_read} & findings.unbound.keys() & LESSONS.keys()
    changes = []
    for namespace in {id(one.namespace): one.namespace for one in bench.used}.values():
        for name, value in namespace.items():
            changes += [(namespace, name, LESSONS[one.name]) for one in blank if one.value is value]
        changes += [(namespace, name, LESSONS[name]) for name in missing - namespace.keys()]
    bench.borrowed |= {value.__name__ for _, _, value in changes}
    return changes
