"""DecoderLayer: causal self-attention, cross-attention on the encoder's output, and a feed-forward network."""

from __future__ import annotations

from dm_labs.homework.checking.rules import masking, mixing, reading
from dm_labs.homework.checking.rules.layers import LAYER

TWO_INPUTS = [reading.reads_the_source, mixing.inputs_keep_their_roles, masking.masks_are_not_swapped]
TWO_MASKS = [masking.future_is_hidden, masking.triangle_holds_in_training, masking.padding_id_is_hidden]

TESTS = [*TWO_INPUTS, *LAYER, *TWO_MASKS]
