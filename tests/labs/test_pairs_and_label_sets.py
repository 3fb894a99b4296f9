"""`classify` with two texts in a row, with several labels, and from Parquet."""

import csv
import itertools
import json
from pathlib import Path

import pytest
from lab_helpers import TINY, read

import dm_labs
from dm_labs.reporting import reports
from dm_labs.settings.options import Options, ReadOptions
from dm_labs.tasks import lab_class

THINGS, COLOURS = ["lamp", "kettle", "chair", "table", "vase", "door"], ["red", "white", "pink"]
PAIRS = [((f"The {thing} is {a}.", f"That {thing} is {b}."), "yes" if b == "red" else "no") for thing in THINGS
         for a in COLOURS for b in COLOURS]  # fmt: skip
SETS = [
    (f"The {thing} is {' and '.join(labels) or 'here'}.", labels)
    for thing in THINGS
    for size in range(4)
    for labels in itertools.combinations(["cheap", "pretty", "strong"], size)
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)


def saved(rows, name="rows.csv"):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return name


@pytest.mark.parametrize(
    "header",
    [
        "claim evidence label",
        "sentence1 sentence2 label",
        "text_a text_b label",
        "Title Body class",
        "标题 内容 标签",
    ],
)
def test_pairs_are_found_with_no_option(header):
    rows = [[*pair, label] for pair, label in PAIRS]
    assert read("classify", saved([header.split(), *rows])) == PAIRS


@pytest.mark.parametrize("header", [[], [["utterance", "note", "label"]]])
def test_a_second_text_is_never_guessed(header):
    saved([*header, *([*pair, label] for pair, label in PAIRS)])
    with pytest.raises(dm_labs.LabError, match="--pairs yes.*--columns TEXT LABEL"):
        read("classify", "rows.csv")
    assert lab_class("classify").read(["rows.csv"], Options(pairs="yes")) == PAIRS


def test_another_column_makes_no_pair_unless_it_is_asked_for():
    saved([["text", "notes", "label"], *([*pair, label] for pair, label in PAIRS)])
    assert read("classify", "rows.csv") == [(pair[0], label) for pair, label in PAIRS]
    assert read("classify", "rows.csv", columns=["text", "notes", "label"]) == PAIRS


def test_a_model_learns_which_text_is_the_second_and_takes_pairs_in_every_form(cli):
    saved([["premise", "hypothesis", "label"], *([*pair, label] for pair, label in PAIRS)])
    task = dm_labs.train("classify", data="rows.csv", steps=150, lr=0.01, word_dropout=0.0, out="m", **TINY)
    pair = ("The lamp is pink.", "That lamp is red.")
    answers = task.run([pair, pair[::-1]])
    assert [one["label"] for one in answers] == ["yes", "no"]
    assert task.run(pair) == task.run("\t".join(pair)) == task.run([" ||| ".join(pair)])
    assert cli("run", "m", *pair)[1].startswith("yes") and "two texts" in cli("run", "m", pair[0])[2]
    assert "1 pair with one text empty" in cli("run", "m", f"{pair[0]} ||| ")[2]
    assert "empty" not in cli("run", "m", *pair)[2]
    for columns in ([], ["--column", "premise", "--column", "2"]):
        printed = cli("run", "m", "--input", "rows.csv", *columns)[1]
        assert [line.split()[0] for line in printed.splitlines()] == [label for _, label in PAIRS]
    saved([["premise", "hypothesis", "label"], [*pair, "no"], [*pair[::-1], "no"]], "test.csv")
    assert task.score("test.csv", mistakes="wrong.csv")["accuracy"] == 0.5
    assert " ||| ".join(pair) in Path("wrong.csv").read_text(encoding="utf-8")
    assert task.plot(pair, "page.html")


def test_a_model_of_single_texts_still_reads_one_text_of_a_title_and_a_body():
    saved([["title", "content", "label"], *([*pair, label] for pair, label in PAIRS)])
    task = dm_labs.train("classify", data="rows.csv", pairs="no", steps=2, **TINY)
    assert task.read_later(["rows.csv"], ReadOptions(), task.vocabulary)[0] == (PAIRS[0][0][1], "yes")


def several(name, **options):
    return lab_class("classify", multi_label=True).read([name], ReadOptions(**options))


@pytest.mark.parametrize(
    "written", [",".join, "; ".join, "|".join, "、".join, " ".join, lambda x: str(list(x)), json.dumps]
)
def test_a_list_in_a_cell_is_read_however_it_is_written(written):
    assert several(saved([["text", "labels"], *([text, written(labels)] for text, labels in SETS)])) == SETS


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["c#,java", "c++,c#", "f#"], {"c#", "java", "c++", "f#"}),
        (["c#", "java", "f#"], {"c#", "java", "f#"}),
        (["[Men's, Kids']", "[Drama]"], {"Men's", "Kids'", "Drama"}),
        ([str(["Men's", "a, b"]), "['x' 'y']", json.dumps(["价格"])], {"Men's", "a, b", "x", "y", "价格"}),
        (["Home, Garden|Toys", "Toys"], {"Home, Garden", "Toys"}),
        (["文化、体育；科技", "科技"], {"文化、体育", "科技"}),
        (["price#looks", "price"], {"price", "looks"}),
        (["(old) film;(new)", "book"], {"(old) film", "(new)", "book"}),
    ],
)
def test_a_file_has_one_separator_and_its_labels_stay_whole(cells, labels):
    rows = several(saved([["text", "labels"], *([f"text {n}", cell] for n, cell in enumerate(cells))]))
    assert {label for _, found in rows for label in found} == labels


def test_a_label_whose_whole_column_is_misspelt_is_not_dropped():
    with pytest.raises(dm_labs.LabError, match="the column c has '0E.00'"):
        several(saved([["text", "a", "b", "c"], *([f"text {n}", n % 2, n // 3, f"{n % 2}E+00"] for n in range(6))]))


def test_a_code_fence_is_no_row():
    Path("rows.csv").write_text("```csv\ntext,labels\nsoup,a\ntea,b\n```\n")
    assert several("rows.csv") == [("soup", ("a",)), ("tea", ("b",))]


def test_two_separators_in_one_file_are_refused():
    with pytest.raises(dm_labs.LabError, match="'a,b' may be one label or 2"):
        several(saved([["text", "labels"], ["one", "a,b"], ["two", "a;b"]]))


def test_the_baseline_of_several_labels_is_the_best_constant_answer(cli):
    saved([["text", "rude", "spam"], *([f"text {n}", int(n < 2), int(n < 1)] for n in range(20))])
    task = dm_labs.train("classify", data="rows.csv", multi_label=True, steps=1, out="m", **TINY)
    baseline = task.score("rows.csv")["majority"]
    assert (baseline["labels"], baseline["accuracy"]) == ([], 0.9)
    assert baseline["f1"] == pytest.approx((2 * 2 / 22 + 2 * 1 / 21) / 2)  # of always predicting both
    assert "always predicting no label gives accuracy 90.0%" in cli("score", "m", "--data", "rows.csv")[1]


def test_parquets_bytes_and_json_are_decoded():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = {"text": ["好".encode(), b"bad"], "label": [b"a", b"b"], "photo": [b"\xff\xd8", b"\xff"]}
    parquet.write_table(arrow.table(table), "rows.parquet")
    assert read("classify", "rows.parquet") == [("好", "a"), ("bad", "b")]
    with pytest.raises(dm_labs.LabError, match="row 1: a cell holds bytes.*--encoding"):
        read("classify", "rows.parquet", columns=["photo", "label"])

    chats = [[{"role": "user", "content": f"Why {n}?"}, {"role": "assistant", "content": "So."}] for n in range(3)]
    Path("chats.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    about = {"info": {"features": {"messages": {"feature": {"_type": "Json"}, "_type": "List"}}}}
    texts = {"messages": [list(map(json.dumps, chat)) for chat in chats]}
    parquet.write_table(arrow.table(texts, metadata={"huggingface": json.dumps(about)}), "chats.parquet")
    assert read("chat", "chats.parquet") == read("chat", "chats.jsonl")


def test_columns_of_0_and_1_lists_in_json_and_numbers_beside_an_id():
    names = ["cheap", "pretty", "strong"]
    flags = [[f"a{n}", text, *(int(name in labels) for name in names)] for n, (text, labels) in enumerate(SETS)]
    assert several(saved([["id", "comment_text", *names], *flags])) == SETS
    assert {label for _, labels in several("rows.csv", columns=["2", "3", "strong"]) for label in labels} == {
        *names[::2]
    }
    Path("rows.jsonl").write_text("".join(json.dumps({"text": text, "labels": x}) + "\n" for text, x in SETS))
    assert several("rows.jsonl") == SETS
    with pytest.raises(dm_labs.LabError, match="--multi-label"):
        read("classify", "rows.jsonl")
    numbered = [(text, tuple(str(names.index(name)) for name in labels)) for text, labels in SETS if labels]
    assert several(saved([text, ",".join(x), f"e{n}x"] for n, (text, x) in enumerate(numbered))) == numbered
    Path("rows.jsonl").write_text("".join(json.dumps({"text": row[1], "labels": row[2:]}) + "\n" for row in flags))
    assert [example for example in several("rows.jsonl") if example[1]] == numbered
    with pytest.raises(dm_labs.LabError, match="line 3: the column cheap has '2'"):
        several(saved([["text", *names], flags[0][1:], ["odd", 2, 0, 0]]), columns=["text", "strong", "cheap"])


def test_several_labels_are_learnt_and_scored_as_scikit_learn_does(cli):
    metrics, preprocessing = pytest.importorskip("sklearn.metrics"), pytest.importorskip("sklearn.preprocessing")
    saved([["text", "labels"], *([text, ",".join(labels)] for text, labels in SETS)])
    dm_labs.train("classify", data="rows.csv", multi_label=True, steps=100, lr=0.01, word_dropout=0.0, out="m", **TINY)
    task = dm_labs.train("classify", out="m", resume=True, steps=200)
    printed = cli("run", "m", "--json", "The lamp is cheap and strong.", "The vase is here.")[1]
    assert [sorted(json.loads(line)["labels"]) for line in printed.splitlines()] == [["cheap", "strong"], []]

    rows = [
        (text, labels if n % 3 else ("cheap", "new")) for n, (text, labels) in enumerate(SETS) if "strong" not in text
    ]
    saved([["text", "labels"], *([text, ",".join(labels)] for text, labels in rows)], "test.csv")
    figures = task.score("test.csv", mistakes="wrong.csv")
    binary = preprocessing.MultiLabelBinarizer(classes=[*task.labels, "new"]).fit_transform
    right, chosen = binary([x for _, x in rows]), binary([one["labels"] for one in task.run([x for x, _ in rows])])
    for prefix, average in [("", "macro"), ("micro_", "micro")]:
        expected = metrics.precision_recall_fscore_support(right, chosen, average=average, zero_division=0)[:3]
        assert [figures[prefix + name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(right, chosen)) and figures["accuracy"] < 1
    assert len(Path("wrong.csv").read_text(encoding="utf-8").splitlines()) == 1 + (right != chosen).any(1).sum()
    printed = cli("score", "m", "--data", "rows.csv")[1]
    assert "micro_f1" in printed and "no higher" not in printed


def test_compare_takes_pairs_with_several_labels():
    saved([["text_a", "text_b", "labels"], *([text, "It is so.", ",".join(labels)] for text, labels in SETS)])
    options = dict(data="rows.csv", multi_label=True, steps=2, seeds=1, test="rows.csv", as_is=True, **TINY)
    rows = dm_labs.compare("classify", vary={"pooling": ["cls", "mean"]}, **options)
    assert all("pairs of texts" in row["model"] and 0 <= row["f1"] <= 1 for row in rows) and len(rows) == 2


def test_parquet_is_read_by_every_lab_with_the_hubs_names_for_labels(monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

    def written(features, **columns):
        about = {"huggingface": json.dumps({"info": {"features": features}})}
        parquet.write_table(arrow.table(columns, metadata=about), "rows.parquet")
        return "rows.parquet"

    texts, names = ["好吃", "bad soup", "hidden"], {"names": ["neg", "pos"], "_type": "ClassLabel"}
    assert read("classify", written({"label": names}, text=texts, label=[1, 0, -1])) == [
        ("好吃", "pos"),
        ("bad soup", "neg"),
    ]
    assert read("generate", "rows.parquet") == [("\n".join(texts) + "\n", "")]
    sets = several(written({"labels": {"feature": names}}, text=texts, labels=[[0, 1], [1], []]))
    assert [labels for _, labels in sets] == [("neg", "pos"), ("pos",), ()]
    tags = written({"ner_tags": [{"names": ["O", "B-PER"]}]}, tokens=[["Ada", "ran"]], ner_tags=[[1, 0]])
    assert read("tag", tags) == [(["Ada", "ran"], ["B-PER", "O"])]
    assert read("translate", written({}, translation=[{"en": "cat", "fr": "chat"}])) == [("cat", "chat")]
    Path("rows.parquet").write_bytes(Path("rows.parquet").read_bytes()[:-20])
    with pytest.raises(dm_labs.LabError, match="cut or damaged Parquet"):
        read("classify", "rows.parquet")


def test_one_mistyped_cell_is_reported_and_does_not_cost_its_label():
    rows = [[text, *(int(name in labels) for name in ("cheap", "pretty", "strong"))] for text, labels in SETS]
    rows[3][2] = "l"
    with pytest.raises(dm_labs.LabError, match="line 5: the column pretty has 'l'"):
        lab_class("classify", True).read([str(saved([["text", "cheap", "pretty", "strong"], *rows]))], ReadOptions())
