"""EncoderLayer: x = norm(x + self_attention(x, mask)), and then x = norm(x + feed_forward(x))."""

from __future__ import annotations

from dm_labs.homework.checking.rules import masking
from dm_labs.homework.checking.rules.layers import LAYER

TESTS = [*LAYER, masking.padding_id_is_hidden]
