import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lab_helpers import SHARED, needs_shared

from dm_projects import p1_text
from dm_projects.p1_text import Vocabulary, detokenize, make_loader, split, tokenize
from dm_projects.reading import read_pairs

PAIRS = [(f'He said "{n}', f"他说，{n}") for n in range(12)]
LINES = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


@pytest.mark.parametrize(
    "text, tokens",
    [
        ("The cat, too!", "the cat , too !"),
        ("我爱PyTorch，１2个。", "我 爱 pytorch ， １ 2 个 。"),
        ("He’s $5", "he ' s $ 5"),
        ("Cafe\u0301\u00a0noir\u3000!", "café noir !"),
        ("यह किताब अच्छी है।", "यह किताब अच्छी है ।"),
        ("한국어 문장", "한국어 문장"),
        ("<pad>", "< pad >"),
    ],
)
def test_tokens_are_words_marks_and_chinese_characters(text, tokens):
    assert tokenize(text) == tokens.split(" ")


@given(st.text("ab É'’.,我爱。\n1", max_size=20))
def test_joining_tokens_and_cutting_them_again_changes_nothing(text):
    assert tokenize(detokenize(tokenize(text))) == tokenize(text)


def test_chinese_is_joined_without_spaces():
    assert detokenize(tokenize("我爱 PyTorch。It's new")) == "我爱pytorch。it's new"


def test_rare_and_unseen_tokens_become_unk():
    vocab = Vocabulary([["a", "b", "b"], ["c", "b", "a"]], min_count=2)
    assert vocab.tokens == ["<pad>", "<start>", "<end>", "<unk>", "b", "a"]
    assert vocab.encode(["a", "c", "new"]) == [5, 3, 3]
    assert vocab.decode([1, 4, 3, 2, 0]) == ["b", "<unk>"]
    assert Vocabulary([vocab.tokens]).ids == vocab.ids


@given(st.lists(st.tuples(st.sampled_from(["a.", "A .", "b", " B", "c"]), st.sampled_from("xyz"))))
def test_a_split_loses_no_pair_and_shares_no_source(repeats):
    pairs = PAIRS + repeats
    parts = split(pairs)
    assert all(parts) and sorted(sum(parts, [])) == sorted(set(pairs))
    sources = [{tuple(tokenize(source)) for source, _ in part} for part in parts]
    assert sum(map(len, sources)) == len(set.union(*sources))


def test_a_file_sorted_by_label_gives_every_part_both_labels():
    assert all(
        {label for _, label in part} == {"0", "1"} for part in split([(str(n), str(n // 100)) for n in range(200)])
    )


def test_each_column_of_a_batch_is_padded_to_its_own_longest():
    first, last = make_loader([([4, 5], [6]), ([7], [8, 9, 4]), ([], [5])], batch_size=2)
    assert [column.tolist() for column in first] == [[[4, 5], [7, 0]], [[6, 0, 0], [8, 9, 4]]]
    assert last[0].shape == (1, 0) and last[0].dtype == torch.long


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\tCC-BY 2.0\n"),
        LINES.replace("\t", " \t "),
    ],
    ids=["plain", "windows", "credits", "spaces"],
)
def test_pairs_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "pairs").write_bytes(content.encode())
    assert read_pairs(tmp_path / "pairs") == PAIRS


@pytest.mark.parametrize(
    "content, cause",
    [
        (LINES.replace("\t", ",").encode(), "line 1"),
        ((LINES + "no translation\t\n").encode(), "line 13"),
        (LINES.replace("He", "1\tHe").encode(), "line 1"),
        (LINES.encode("gbk"), "not UTF-8"),
        ("a\tb".encode("utf-16-le"), "not UTF-8"),
        ("".join(f"review {n}\t{n % 2}\n" for n in range(30)).encode(), "different translations"),
        (b"", "different translations"),
    ],
    ids=["commas", "one side", "numbered", "gbk", "utf-16", "labels", "empty"],
)
def test_another_format_gets_its_cause_and_the_format_expected(tmp_path, content, cause):
    (tmp_path / "pairs").write_bytes(content)
    with pytest.raises(SystemExit, match=f"{cause}.*expected .*<TAB>"):
        read_pairs(tmp_path / "pairs")


def test_labels_that_no_font_has_are_numbered_with_a_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    p1_text.draw_grid(torch.rand(1, 2), ["$a_$"], ["é", "b"], "latin.png")
    assert "install" not in capsys.readouterr().out
    p1_text.draw_grid(torch.rand(1, 2), ["猫"], ["a", "b"], "chinese.png")
    assert "install Noto Sans CJK" in capsys.readouterr().out and len(list(tmp_path.glob("figures/*"))) == 2


@needs_shared
@pytest.mark.parametrize("name, rows", [("eng-fra-v2.txt", 63594), ("cmn.txt", 23610)])
def test_the_public_files_are_read_whole(name, rows):
    assert len(read_pairs(SHARED / "data" / "tatoeba" / name)) == rows


def test_a_spreadsheets_quotes_are_removed_and_a_speakers_are_kept(tmp_path):
    rows = "".join(f'"Yes, ""{n}""."\tOui {n}\n' for n in range(10))
    (tmp_path / "a.tsv").write_text(rows)
    assert read_pairs(tmp_path / "a.tsv")[0] == ('Yes, "0".', "Oui 0")
    (tmp_path / "a.tsv").write_text(f'"Hi."\tSalut\n"No," he said.\tNon\n{rows}')
    assert read_pairs(tmp_path / "a.tsv")[0] == ('"Hi."', "Salut")


def test_fractions_are_not_cut_to_whole_numbers():
    with pytest.raises(TypeError, match="whole numbers"):
        next(iter(make_loader([([4, 5], [0.7])], 1)))
    assert next(iter(make_loader([([4, 5], [1.0])], 1)))[1].dtype == torch.long


def test_a_grid_too_large_to_read_is_not_drawn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    p1_text.draw_grid(torch.zeros(200, 200), ["a"] * 200, ["a"] * 200, "grid.png")
    assert "not drawn" in capsys.readouterr().out and not list(tmp_path.iterdir())
