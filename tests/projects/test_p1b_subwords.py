import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dm_projects import p1b_subwords
from dm_projects.p1b_subwords import Subwords, learn_merges, merge, split_words, toy_text

TEXT = toy_text()[:3000] + "最小的兔子喜欢茶，兔子喜欢萝卜。 aaaa  it's 2² Ⅷ café\n\n" * 9
SUBWORDS = Subwords(learn_merges(TEXT, 150))
AWKWARD = st.text("ab st'\n\t\r\x1c\x85\xa0\u3000_1²Ⅷé\u0301兔子，😀")


@given(st.text() | AWKWARD)
def test_any_text_comes_back_whole(text):
    assert SUBWORDS.decode(SUBWORDS.encode(text)) == text


def test_the_ids_are_those_of_tokenizers_given_the_same_merges():
    tokenizers = pytest.importorskip("tokenizers")
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    names = ["".join(chr(b if b in printable else 256 + others.index(b)) for b in token) for token in SUBWORDS.tokens]
    merges = [(names[first], names[second]) for first, second in SUBWORDS.merges]
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE({name: n for n, name in enumerate(names)}, merges))
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)

    @given(AWKWARD | st.just(TEXT))
    def same_ids(text):
        assert split_words(text) == [text[a:b] for _, (a, b) in theirs.pre_tokenizer.pre_tokenize_str(text)]
        assert SUBWORDS.encode(text) == theirs.encode(text).ids

    same_ids()


def test_each_merge_is_a_most_frequent_pair_of_a_full_recount():
    words = [list(word.encode()) for word in split_words(TEXT)]
    for rank, pair in enumerate(SUBWORDS.merges):
        counts = Counter(each for word in words for each in zip(word, word[1:]))
        assert counts[pair] == max(counts.values()) >= 2
        words = [merge(word, pair, 256 + rank) for word in words]
    assert len(SUBWORDS.merges) > 100


def test_a_run_merges_from_the_left_and_learning_ends_when_no_pair_repeats():
    assert merge([1, 1, 1, 2], (1, 1), 9) == [9, 1, 2]
    assert learn_merges("", 5) == learn_merges("abc", 5) == [] and learn_merges("ab,ab", 5) == [(97, 98)]


def test_half_a_character_decodes_to_a_mark():
    assert SUBWORDS.decode([97, "兔".encode()[0]]) == "a\ufffd"


def test_on_text_with_no_spaces_no_merge_reads_more_than_one_short_piece(monkeypatch):
    lengths = []

    def measured_merge(ids, pair, new_id):
        lengths.append(len(ids))
        return merge(ids, pair, new_id)

    monkeypatch.setattr(p1b_subwords, "merge", measured_merge)
    text = "".join(random.Random(0).choices("acgt", k=2000))
    subwords = Subwords(learn_merges(text, 20))
    assert subwords.decode(subwords.encode(text)) == text and max(lengths) == p1b_subwords.LONGEST_WORD
