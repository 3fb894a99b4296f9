"""Decoder: N decoder layers, each on the output of the one before and on the encoder's output, and a final norm."""

from __future__ import annotations

from dm_labs.homework.checking.pieces.decoder_layer import TWO_INPUTS, TWO_MASKS
from dm_labs.homework.checking.rules.layers import STACK

TESTS = [*TWO_INPUTS, *STACK, *TWO_MASKS]
