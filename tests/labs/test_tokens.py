import random

from hypothesis import given
from hypothesis import strategies as st

from dm_labs.data.batching import hold_out, length_batches
from dm_labs.data.subwords import Subwords
from dm_labs.data.tokens import UNKNOWN, split_words, tidy


def test_chinese_is_split_by_character_and_english_by_word():
    assert split_words("It’s OK,<br />很好𠮷!") == ["it's", "ok", ",", "很", "好", "𠮷", "!"]


@given(st.lists(st.text("ab c.,'-\"中文。", max_size=30), min_size=1, max_size=8), st.integers(0, 30))
def test_word_pieces_give_the_text_back(texts, joins):
    pieces = Subwords.learn(texts * 3, joins)
    assert [pieces.decode(pieces.encode(text)) for text in texts] == [tidy(text) for text in texts]


def test_common_words_are_whole_and_unseen_ones_are_in_pieces():
    pieces = Subwords.learn(["the red cat", "the wet hen", "cat red"] * 3, 100)
    assert pieces.split("the cat") == [" the", " cat"]
    assert len(pieces.split("catnet")) > 1 and UNKNOWN not in pieces.encode("catnet")


def test_output_reads_as_text():
    assert tidy("je vais  bien , merci .") == "je vais bien, merci."
    assert tidy("我 喜欢 Tom 。") == "我喜欢Tom。"


@given(st.lists(st.integers(1, 40), max_size=50), st.integers(1, 200))
def test_batches_hold_each_example_once_within_the_budget(lengths, tokens):
    batches = length_batches(lengths, tokens, random.Random(0))
    assert sorted(i for batch in batches for i in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= tokens for batch in batches)


def test_texts_that_differ_only_in_case_are_held_out_together():
    train, valid = hold_out([(f"{word} {n}", "") for n in range(50) for word in ("Go", "go")], 0)
    assert len(valid) == 10 and not {a.lower() for a, _ in train} & {a.lower() for a, _ in valid}
