import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dm_labs.data.splitting import hold_out
from dm_labs.tokenization.batching import length_batches
from dm_labs.tokenization.subwords import Subwords
from dm_labs.tokenization.tokens import UNKNOWN, Characters, as_written, split_words, tidy
from dm_labs.tokenization.words import cut, cutting_of


def test_chinese_is_split_by_character_and_english_by_word():
    assert split_words("It’s OK,<br />很好𠮷!") == ["it's", "ok", ",", "很", "好", "𠮷", "!"]


@given(st.lists(st.text("ab c.,'-\"中文。", max_size=30), min_size=1, max_size=8), st.integers(0, 30))
def test_word_pieces_give_the_text_back(texts, joins):
    pieces = Subwords.learn(texts * 3, joins)
    assert [pieces.decode(pieces.encode(text)) for text in texts] == [as_written(text) for text in texts]


def test_a_combining_mark_stays_with_its_letter():
    assert split_words("यह किताब अच्छी है।") == ["यह", "किताब", "अच्छी", "है", "।"]
    assert split_words("กินข้าว") == ["กิ", "น", "ข้", "า", "ว"]
    assert Subwords.learn(["यह किताब"] * 3, 100).split("किताब") == [" किताब"]


@pytest.mark.parametrize("variant", ["He’s “sad” – ok…", 'Ｈｅ\'s\xa0"sa\xadd" — ok...'])
def test_a_typographic_variant_reads_as_the_plain_form(variant):
    plain = 'He\'s "sad" - ok...'
    source = Subwords.learn([plain] * 3, 100, lower=True)
    assert split_words(variant) == split_words(plain) and source.encode(variant) == source.encode(plain)
    for known, typed in ("'’", "’'"):
        assert Characters.count(f"a{known}").split(f"a{typed}é") == ["a", known, "é"]


@pytest.mark.parametrize("text", ["Tu es calme ?", "Va\u202f!", "我 喜欢 Tom 。", "“Oui”, dit-il."])
def test_a_target_is_written_as_the_training_file_has_it(text):
    target = Subwords.learn([text] * 3, 100)
    assert target.decode(target.encode(text)) == text


@pytest.mark.parametrize(
    "words, text, expected",
    [
        ("我们 在 北京 大学 北京大学 里", "我们在北京大学玩", "我们 在 北京大学 玩"),
        ("do n't e-mail the U.S. 's", "Isn’t e-mail (U.S.) Ana's?", "Is n’t e-mail ( U.S. ) Ana 's ?"),
        ("don't stop", "don't, won't", "don't , won't"),
        ("1 9 年 A", "85年 OK", "8 5 年 O K"),
    ],
)
def test_typed_text_is_cut_as_the_tag_file_was(words, text, expected):
    cutting = cutting_of(words.split())
    assert cut(text, cutting["whole_words"], cutting["by_character"]) == expected.split()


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
