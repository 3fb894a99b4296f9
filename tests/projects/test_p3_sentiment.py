import re

import pytest
import torch
from copies import run_copy

from dm_projects.p1_text import Vocabulary, split
from dm_projects.p3_sentiment import (
    Classifier,
    MeanPooling,
    confusion_matrix,
    precision_recall_f1,
    predict,
)
from dm_projects.reading import read_reviews

REVIEWS = [('好吃, "very"\nhot', "1"), ("cold\x85soup", "0"), ("fine", "1"), ("late", "0")]
ROWS = 'label,review\n1,"好吃, ""very""\nhot"\n0,cold\x85soup\n1,fine\n0,late\n'


def test_precision_recall_and_f1_have_the_worked_values():
    matrix = confusion_matrix(list("aaaaabbbcc"), list("aaabbabbab"), list("abcd"))
    assert matrix.tolist() == [[3, 2, 0, 0], [1, 2, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    # c is never chosen, and d never occurs.
    worked = [[3 / 5, 3 / 5, 3 / 5], [2 / 5, 2 / 3, 1 / 2], [0, 0, 0], [0, 0, 0]]
    assert torch.allclose(precision_recall_f1(matrix), torch.tensor(worked))


def test_pooling_averages_the_real_tokens_alone():
    x, mask = torch.tensor([[[1.0], [3], [100]]]), torch.tensor([[[True, True, False]]])
    assert MeanPooling()(x, mask).tolist() == [[2.0]]


def test_a_prediction_depends_on_neither_dropout_nor_the_rest_of_the_batch():
    vocab, texts = Vocabulary([list("abc")]), ["a b", "", "c zebra a b", "b " * 6000]
    model = Classifier(len(vocab), 3, N=2, d_model=8, d_ff=8, head=2, dropout=0.5, max_length=9)
    answers = predict(model.train(), vocab, list("xyz"), texts)
    assert len(answers) == len(texts)
    for text, (label, probability) in zip(texts, answers):
        assert predict(model, vocab, list("xyz"), text) == [(label, pytest.approx(probability, abs=1e-5))]


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        "\ufeff" + ROWS.replace("\n", "\r\n") + ",\r\n\r\n",
        'Text, Label\n"好吃, ""very""\nhot",1\ncold\x85soup, 0\nfine,1\nlate,0',
        ROWS.replace("label,", "label;").replace("1,", "1;").replace("0,", "0;"),
        ROWS.replace("label,", "label\t").replace("1,", "1\t").replace("0,", "0\t"),
    ],
    ids=["plain", "excel", "label last", "semicolons", "tabs"],
)
def test_reviews_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert read_reviews(tmp_path / "a.csv") == REVIEWS


@pytest.mark.parametrize(
    "content, cause",
    [
        ("label|review\n1|fine\n", "line 1"),
        (ROWS + "1,hot, fresh\n", "line 7"),
        (ROWS + '1,"never closed\n0,late\n', "line 7"),
        (ROWS.replace("label", "stars"), "no column named label"),
        (ROWS + ",forgotten\n", "example 5, .forgotten., has no label"),
        (ROWS.replace("0,", "1,"), "labels ..1'."),
        (ROWS.replace("label,review", "review,label"), "labels ..cold"),
        (ROWS * 2 + "1,x\nLabel,y\n", "'Label', 'label'"),
        ("label,review\n", "no examples"),
    ],
    ids=["bars", "three cells", "open quote", "header", "no label", "one label", "swapped", "two spellings", "empty"],
)
def test_another_format_gets_its_cause_and_the_format_expected(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content.encode())
    with pytest.raises(SystemExit, match=f"{cause}.*expected .*label,review"):
        read_reviews(tmp_path / "a.csv")


@pytest.mark.parametrize("row, cause", [("1.0,fine", "each spelt one way"), ("\ufefflabel,review", "header twice")])
def test_a_label_spelt_as_a_float_or_a_second_header_gets_one_line(tmp_path, row, cause):
    (tmp_path / "a.csv").write_text("label,review\n" + "1,good\n0,bad\n" * 9 + row, encoding="utf-8")
    with pytest.raises(SystemExit, match=cause):
        read_reviews(tmp_path / "a.csv")


def test_a_spreadsheets_empty_columns_are_ignored(tmp_path):
    (tmp_path / "a.csv").write_text("label,review,,\n" + "1,hot,,\n0,cold,,\n" * 2)
    assert read_reviews(tmp_path / "a.csv") == [("hot", "1"), ("cold", "0")] * 2


def test_quotes_between_tabs_are_a_part_of_the_text(tmp_path):
    reviews = [('"Never again', "0"), ('we said"', "0"), ('"Great" food, hot; fresh', "1"), ("fine", "1")]
    (tmp_path / "a.tsv").write_text("label\treview\n" + "".join(f"{label}\t{text}\n" for text, label in reviews))
    assert read_reviews(tmp_path / "a.tsv") == reviews


def test_the_baseline_is_the_best_constant_answer_on_the_test_set(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train, valid, test = split([(f"text {n}", "") for n in range(100)])
    rows = [f"a,{text}" for text, _ in train + valid + test[:3]] + [f"b,{text}" for text, _ in test[3:]]
    (tmp_path / "a.csv").write_text("\n".join(["label,review", *sorted(rows, key=lambda row: int(row.split()[1]))]))
    for project in ("p3_sentiment", "p7_bert"):
        run_copy(project, monkeypatch, arguments=["a.csv"])
        assert re.search("majority baseline +70.0%", capsys.readouterr().out)
