"""The tests that all layers share, and those that all stacks of layers share."""

from dm_labs.homework.checking.rules import masking, mixing, wiring
from dm_labs.homework.checking.rules.basics import BASICS
from dm_labs.homework.checking.rules.reading import READING, knows_the_order, some_word_is_visible

LAYER = [
    *BASICS,
    wiring.weights_are_not_shared,
    wiring.residuals_are_added,
    wiring.parts_are_used,
    wiring.norms_are_used,
    wiring.activation_is_between,
    wiring.attention_comes_first,
    wiring.norm_first_is_obeyed,
    *mixing.FORMULA,
    mixing.heads_keep_their_tokens,
    *READING,
    *masking.MASKS,
]
STACK = [
    some_word_is_visible,
    *BASICS,
    wiring.weights_are_not_shared,
    wiring.every_layer_runs,
    wiring.positions_are_used,
    wiring.parts_are_used,
    *mixing.FORMULA,
    *READING,
    knows_the_order,
    *masking.MASKS,
    wiring.final_norm,
]
