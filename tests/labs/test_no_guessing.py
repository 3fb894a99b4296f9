"""A model reads later files as it read its own. Where a guess would change the task, the lab stops."""

import csv
from pathlib import Path

import pytest
from lab_helpers import TINY, read

import dm_labs
from dm_labs import LabError
from dm_labs.data.pairs import Pair
from dm_labs.data.splitting import hold_out
from dm_labs.reporting import reports
from dm_labs.settings.options import Options
from dm_labs.tasks import lab_class
from dm_labs.training.preparing import read_data

ROWS = [
    dict(
        said=f"the lamp is {n}",
        heard=f"that door was {n % 7} wide",
        label="ab"[n % 2],
        x=n % 2,
        y=n % 3 // 2,
        z=n // 9 % 2,
    )
    for n in range(20)
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)
    monkeypatch.setattr("dm_labs.tasks.classify.draw_confusion", lambda *_: None)


def saved(name, columns, header=None):
    """These columns of ROWS, under their own names or under `header`."""
    with open(name, "w", newline="", encoding="utf-8") as file:
        names = (columns if header is None else header).split()
        csv.writer(file).writerows([*filter(None, [names]), *([row[key] for key in columns.split()] for row in ROWS)])
    return name


def labelled(labels):
    Path("rows.tsv").write_text("text\tlabel\n" + "".join(f"soup {n}\t{one}\n" for n, one in enumerate(labels)))
    return "rows.tsv"


def train(lab="classify", **options):
    return dm_labs.train(lab, steps=1, **TINY, **options)


def test_the_texts_of_a_pair_go_by_name_in_every_later_file():
    task = train(data=saved("train.csv", "said heard label"), pairs="yes")
    loss = task.score("train.csv")["loss"]
    assert task.score(saved("turned.csv", "label heard x said"))["loss"] == loss
    assert task.score(saved("bare.csv", "said heard label", header=""))["loss"] == loss
    assert task.score(saved("usual.csv", "heard said label", "hypothesis premise label"))["loss"] == loss
    assert task.score("train.csv", columns=["heard", "said", "label"])["loss"] != loss
    assert task.run(input="turned.csv") == task.run([(row["said"], row["heard"]) for row in ROWS])
    options = Options(data="train.csv", valid="turned.csv", pairs="yes", as_is=True)
    examples, valid, _ = read_data(lab_class("classify"), options)
    assert valid == examples
    for header in ("heard other label", "left right label"):
        with pytest.raises(LabError, match="no column 'said'.*--columns"):
            task.score(saved("other.csv", "heard said label", header))


@pytest.mark.parametrize("columns", [None, [2, 1]])
def test_a_translator_keeps_its_direction_when_the_columns_change_places(columns):
    task = train("translate", data=saved("train.csv", "said heard", "en de"), columns=columns)
    loss = task.score("train.csv")["loss"]
    assert task.score(saved("turned.csv", "heard said", "de en"))["loss"] == loss
    assert task.score(saved("bare.csv", "said heard", header=""))["loss"] == loss
    with pytest.raises(LabError, match="no column 'de'"):
        task.score(saved("french.csv", "said heard", "en fr"))


def test_a_usual_name_may_stand_in_for_the_one_that_training_saw():
    task = train(data=saved("train.csv", "label said", "verdict review"))
    loss = task.score("train.csv")["loss"]
    assert task.score(saved("test.csv", "said label", "text label"))["loss"] == loss
    assert task.score(saved("bare.csv", "said label", header=""))["loss"] == loss
    assert task.run(input="train.csv") == task.run([row["said"] for row in ROWS])
    with pytest.raises(LabError, match="no column 'label'"):
        train(data=saved("flag.csv", "said x", "text label"), out="x").score(saved("vip.csv", "said y", "text vip"))


def test_a_label_without_its_column_is_not_taken_for_no():
    task = train(data=saved("train.csv", "said x y z", "text x y z"), multi_label=True)
    assert task.score(saved("turned.csv", "z said y x", "z text y x")) == task.score("train.csv")
    assert task.score(saved("bare.csv", "said x y z", header="")) == task.score("train.csv")
    for header in ("text x z", "text z", "text z x"):
        with pytest.raises(LabError, match="no column.* 'y'"):
            task.score(saved("less.csv", header.replace("text", "said"), header))
    with pytest.raises(LabError, match="no column 'y'"):
        task.score("train.csv", columns=["text", "x", "z"])


@pytest.mark.parametrize(
    "labels, classes",
    [
        ("yes no -", "yes no"),
        ("yes no -1", "yes no"),
        ("0 1 NA", "0 1"),
        ("0 1 nan", "0 1"),
        ("-1 1", "-1 1"),
        ("-2 -1 0 1", "-2 -1 0 1"),
        ("+ - 0", "+ - 0"),
        ("spam -", "spam -"),
        ("yes no None", "yes no None"),
    ],
)
def test_unlabelled_rows_are_skipped_and_counted_where_that_is_plain(labels, classes, capsys):
    assert [label for _, label in read("classify", labelled(labels.split() * 3))] == classes.split() * 3
    assert ("3 skipped as unlabelled" in capsys.readouterr().err) == (labels != classes)


@pytest.mark.parametrize("labels", ["0 1 -1", "EU ASIA NA"])
def test_the_lab_asks_where_it_is_not_plain_and_the_model_remembers_the_answer(labels):
    *classes, mark = labels.split()
    data = labelled(labels.split() * 6)
    with pytest.raises(LabError, match=f"--as-is.*--unlabelled {mark.lower()}"):
        train(data=data)
    without, every = train(data=data, unlabelled=mark), train(data=data, as_is=True, out="every")
    assert (without.labels, without.score(data)["examples"]) == (sorted(classes), 12)
    assert (len(every.labels), every.score(data)["examples"]) == (3, 18)
    with pytest.raises(LabError, match="has no labels"):
        without.score(labelled([mark] * 3))


@pytest.mark.parametrize(
    "labels, cause",
    [
        (["3.8", "0.0", "5"] * 3, "scores"),
        (["3,5", "4,5"] * 3, "scores"),
        (list(range(40, 70)) * 2, "scores"),
        (["train", "Test"] * 3, "parts of the data"),
    ],
)
def test_scores_and_parts_are_classes_only_on_request(labels, cause):
    with pytest.raises(LabError, match=f"{cause}.*--as-is"):
        read("classify", labelled(labels))
    assert len(read("classify", "rows.tsv", as_is=True)) == len(labels)


@pytest.mark.parametrize("labels", [["1.0", "2.0"] * 3, list(range(30)) * 5, ["train", "bus"] * 3])
def test_ordinary_classes_raise_no_question(labels):
    assert len(read("classify", labelled(labels))) == len(labels)


def test_folders_named_train_and_test_are_no_labels():
    for part in ("train", "test"):
        Path("set", part).mkdir(parents=True)
        Path("set", part, "1.txt").write_text("good soup")
    with pytest.raises(LabError, match="parts of the data"):
        read("classify", "set")


def test_markup_around_the_sentences_is_not_learnt():
    for name in ("a.en", "a.de"):
        Path(name).write_text('<doc id="1">\n<url>talks/1</url>\nGood morning.\n</doc>\n')
    with pytest.raises(LabError, match="3 lines are markup, such as line 1.*Remove"):
        read("translate", "a.en", "a.de")
    assert len(read("translate", "a.en", "a.de", as_is=True)) == 4
    Path("a.en").write_text("Good morning.\n<b>Now</b>\n<unk>\n<3\n")
    assert len(read("translate", "a.en", "a.en")) == 4


@pytest.mark.parametrize("copy", [lambda a, b: Pair(b, a), lambda a, b: Pair(a.upper(), b.replace("1", "１"))])
def test_a_copy_of_a_pair_stays_on_its_side_of_the_split(copy):
    pairs = [Pair(f"first {n}", f"second 1 {n}") for n in range(100)]
    examples = [(pair, n) for n, one in enumerate(pairs) for pair in (one, copy(*one))]
    train_part, valid_part = ({n for _, n in part} for part in hold_out(examples, seed=0))
    assert len(valid_part) == 10 and not train_part & valid_part


def test_what_the_validation_file_holds_is_not_trained_on(capsys):
    Path("valid.csv").write_text("text,label\nSOUP 3,b\ntea,a\n")
    examples, valid, _ = read_data(lab_class("classify"), Options(data=labelled("ab" * 5), valid="valid.csv"))
    assert len(valid) == 2 and [text for text, _ in examples] == [f"soup {n}" for n in range(10) if n != 3]
    assert "1 example of --data left out" in capsys.readouterr().err
    with pytest.raises(LabError, match="all of --data is in --valid"):
        train(data="rows.tsv", valid="rows.tsv")


def test_a_comparison_is_not_tested_on_what_it_was_trained_on():
    Path("test.csv").write_text("text,label\nsoup 3,b\ntea,a\n")
    options = dict(data=labelled("ab" * 5), valid="test.csv", vary="norm=pre,post", seeds=1, steps=1, **TINY)
    Path("more.csv").write_text("text,label\nsoup 4,a\nrice,a\nmilk,b\n")
    assert [row["examples"] for row in dm_labs.compare("classify", test="more.csv", **options)] == [2, 2]


@pytest.mark.parametrize("rows, count", [("a,1,0\nb,0,0\nc,,\n", 2), ("a,1,1\nb,,1\nc,,\n", 3)])
def test_a_row_of_blank_flags_is_unlabelled_only_if_the_other_rows_write_their_zeros(rows, count):
    Path("rows.csv").write_text("text,x,y\n" + 3 * rows)
    assert len(lab_class("classify", multi_label=True).read(["rows.csv"], Options())) == 3 * count
