"""CausalLayer: an encoder layer in which no word reads a later one."""

from __future__ import annotations

from dm_labs.homework.checking.rules import masking
from dm_labs.homework.checking.rules.layers import LAYER

TESTS = [*LAYER, masking.future_is_hidden, masking.triangle_holds_in_training]
