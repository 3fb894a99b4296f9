import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lab_helpers import TINY, untrained

import dm_labs
from dm_labs import LabError
from dm_labs.data.entities import Scheme, entities_in, entity_pairs, marks_entities
from dm_labs.data.labels import class_weights
from dm_labs.data.questions import read_questions
from dm_labs.reporting.bleu import bleu
from dm_labs.reporting.metrics import MEASURES, label_scores
from dm_labs.settings.options import ReadOptions, RunOptions
from dm_labs.tasks.losses import TrainingLoss
from dm_labs.tasks.plotting import attention_maps

BIO = ["O", "B-A", "I-A", "B-B", "I-B"]
BMES = ["O", "B-A", "M-A", "E-A", "S-A", "B-B", "E-B"]


def rows_of(path):
    assert Path(path).read_bytes().startswith(b"\xef\xbb\xbf")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def ner_file(path, count=60):
    sentence = "{}年加入{}公司", "O O O O O B-ORG I-ORG I-ORG I-ORG".split()
    lines = (zip(sentence[0].format(10 + n, "AB" if n % 2 else "华为"), sentence[1]) for n in range(count))
    Path(path).write_text("\n".join("".join(f"{c} {t}\n" for c, t in line) for line in lines), encoding="utf-8")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abd")), min_size=1, max_size=20))
def test_label_scores_equal_scikit_learns(pairs):
    theirs, ours = pytest.importorskip("sklearn.metrics").precision_recall_fscore_support, label_scores(Counter(pairs))
    assert [ours[name] for name in MEASURES] == pytest.approx(
        theirs(*zip(*pairs), average="macro", zero_division=0)[:3]
    )
    assert np.allclose(
        [list(row.values()) for row in ours["labels"].values()], np.transpose(theirs(*zip(*pairs), zero_division=0))
    )


@pytest.mark.parametrize("tags", [BIO, BMES])
@given(data=st.data())
def test_entity_scores_equal_seqevals_even_on_illegal_sequences(tags, data):
    theirs = pytest.importorskip("seqeval.metrics")
    right, chosen = zip(*data.draw(st.lists(st.tuples(*[st.sampled_from(tags)] * 2), min_size=1, max_size=12)))
    ours = label_scores(entity_pairs(right, chosen), pooled=True)
    sides = [[[tag.replace("M-", "I-") for tag in side]] for side in (right, chosen)]  # seqeval has no M
    for name in MEASURES:
        assert ours[name] == pytest.approx(getattr(theirs, f"{name}_score")(*sides, zero_division=0))


def test_tag_sets_that_mark_entities_are_told_from_parts_of_speech():
    for tags in (BIO, BMES, "B M E S".split(), "O P-B P-I".split(), "O I-PER".split(), "O B_X U_X L_X".split()):
        assert marks_entities(tags), tags
    for tags in ("NOUN VERB", "B E S N V", "O PER LOC", "0 1 2", "O", "S E"):
        assert not marks_entities(tags.split()), tags


@pytest.mark.parametrize("tags", [BIO, BMES])
def test_decoding_finds_the_best_of_all_legal_sequences(tags):
    def is_legal(path):
        named = [tags[i] for i in path]
        spans = ["".join(tag[0] for tag in named[one.start : one.end]) for one in entities_in(named)]
        return all(span[0] == "B" if tags is BIO else span == "S" or span[0] + span[-1] == "BE" for span in spans)

    for length, seed in itertools.product((1, 2, 4), range(5)):
        scores = np.random.default_rng(seed).normal(size=(length, len(tags)))
        legal = filter(is_legal, itertools.product(range(len(tags)), repeat=length))
        assert tuple(Scheme(tags).best(scores)) == max(legal, key=lambda path: scores[range(length), path].sum())
    assert Scheme(BIO, inside_starts=True).best(np.eye(5)[[2, 0]]) == [2, 0]


def test_a_tagger_of_characters_cuts_so_lists_entities_and_is_chosen_by_f1(cli):
    ner_file("tags.txt")
    task = dm_labs.train("tag", data="tags.txt", steps=40, lr=0.02, **TINY)
    assert len(task.predict("1985年加入ABC公司")[0]["tokens"]) == 12
    answer = json.loads(cli("run", "runs/tag", "12 年加入AB公司", "--json")[1])
    assert answer["entities"] == [{"text": "AB公司", "type": "ORG", "start": 5, "end": 9}]
    assert [sum(row.values()) for row in answer["probabilities"]] == pytest.approx([1] * 9, abs=1e-4)
    assert task.best_by == "f1" and task.score("tags.txt")["f1"] == 1
    Path("other.txt").write_bytes(Path("tags.txt").read_bytes().replace(b"-ORG", b"_org"))
    assert task.score("other.txt") == task.score("tags.txt")
    assert task.predict("1985 年", at_spaces=True)[0]["tokens"] == ["1985", "年"]


def test_a_tagger_of_only_o_scores_nothing_and_an_unknown_type_is_missed(cli):
    ner_file("tags.txt")
    task = dm_labs.train("tag", data="tags.txt", steps=1, **TINY)
    task.model.head.bias.data[task.labels.index("O")] = 99
    Path("test.txt").write_text("a O\n" * 18 + "b B-ORG\nc B-DATE\n")
    figures = task.score("test.txt", mistakes="wrong.csv")
    assert (figures["accuracy"], figures["f1"]) == (0.9, 0) and figures["labels"]["DATE"]["support"] == 1
    assert figures["majority"] == {"label": "O", "accuracy": 0.9, "precision": 0, "recall": 0, "f1": 0}
    assert (
        task.scores(task.evaluate(task.read(["test.txt"], dm_labs.settings.options.ReadOptions())).pairs)["labels"]
        == figures["labels"]
    )
    assert {(row["word"], row["tag"], row["predicted"]) for row in rows_of("wrong.csv")} == {
        ("b", "B-ORG", "O"),
        ("c", "B-DATE", "O"),
    }


def test_score_agrees_with_run_and_writes_the_mistakes_most_confident_first(cli):
    dm_labs.train("classify", steps=3, **TINY)
    rows = [(f"={text}", label) for text, label in untrained("classify")[1]] + [("so so", "neutral")]
    with open("test.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    answers = list(
        map(
            json.loads, cli("run", "runs/classify", "--input", "test.csv", "--column", "text", "--json")[1].splitlines()
        )
    )
    assert all(max(one["probabilities"].values()) == one["probabilities"][one["label"]] for one in answers)
    pairs = Counter((label, one["label"]) for (_, label), one in zip(rows, answers))
    figures = json.loads(cli("score", "runs/classify", "--data", "test.csv", "--json", "--mistakes", "wrong.csv")[1])
    assert len(answers) == len(rows) and {key: figures[key] for key in (*MEASURES, "labels")} == label_scores(pairs)
    wrong = rows_of("wrong.csv")
    confidences = [float(row["confidence"]) for row in wrong]
    assert len(wrong) == round(len(rows) * (1 - figures["accuracy"])) > 2 and confidences == sorted(confidences)[::-1]
    assert all(row["label"] != row["predicted"] and row["text"].startswith(("'=", "so")) for row in wrong)
    status, _, message = cli("score", "runs/classify", "--data", "test.csv", "--mistakes", "test.csv")
    assert status == 2 and "overwrite the data" in message


def test_a_translators_mistakes_are_its_inexact_outputs(tmp_path):
    task, examples, _ = untrained("translate")
    output = task.predict(examples[0][0])[0]["text"]
    figures, mistakes = task.evaluate_with_mistakes([(examples[0][0], output), examples[1], examples[2]], RunOptions())
    mistakes = list(mistakes)
    assert figures["exact_match"] == pytest.approx(1 / 3) and [row[:2] for row in mistakes] == examples[1:3]
    assert all(0 < row[-1] < 1 for row in mistakes)


@pytest.mark.parametrize(
    "content, column",
    [
        ("id,text\n1,good\n2,\n3,bad\n", "text"),
        ("text\ngood, so\nok\nbad\n", "TEXT"),
        ("good\tx\nok\tx\nbad\tx\n", "1"),
    ],
)
def test_run_answers_each_row_of_a_column_and_names_the_option_otherwise(cli, content, column):
    model = Path(__file__).parent.parent / "fixtures/format1/classify.pt"
    Path("a.csv").write_text(content)
    assert len(cli("run", model, "--input", "a.csv", "--column", column)[1].splitlines()) == 3
    assert "--column" in cli("run", model, "--input", "a.csv")[2]
    status, _, message = cli("run", model, "--input", "a.csv", "--column", "review")
    assert status == 2 and "no column 'review'" in message


@pytest.mark.parametrize("delimiter", ",;|\t")
def test_a_table_whose_other_column_is_still_to_be_filled_in_is_a_table(tmp_path, capsys, delimiter):
    path = tmp_path / "a.csv"
    path.write_text('text,label\n"good ""soup""",\nok,\nbad,\nfine,x\ncold,\n'.replace(",", delimiter))
    for column, cells in ("text", ['good "soup"', "ok", "bad", "fine", "cold"]), ("label", ["", "", "", "x", ""]):
        assert read_questions(path, column, ReadOptions(), {"labels": ["a", "b"]}) == cells
        assert ("4 empty, and answered" in capsys.readouterr().err) == (column == "label")


def test_a_useless_classifier_is_shown_beside_the_majority(cli):
    Path("a.csv").write_text("text,label\nrare,b\n" + "".join(f"word {n},a\n" for n in range(999)))
    _, output, progress = cli("train", "classify", "--data", "a.csv", "--steps", 2, "--width", 8)
    assert "always predicting 'a' gives accuracy 100.0%" in output and "lacks 1 label(s)" in progress
    assert "F1 is no higher" in output


def test_class_weights_make_each_label_count_as_asked():
    assert class_weights(["balanced"], list("aaab"), ["a", "b"]) == pytest.approx([2 / 3, 2])
    assert class_weights(["B=5"], list("aaab"), ["a", "b"]) == pytest.approx([0.5, 2.5])
    for asked in ("c=2", "b=0", "b", "b=x"):
        with pytest.raises(LabError, match="--class-weights"):
            class_weights([asked], list("ab"), ["a", "b"])
    task, examples, _ = untrained("classify")
    batch, weights = task.encode(examples), [0.5, 3.0]
    expected = torch.nn.functional.cross_entropy(*task.logits(batch), torch.tensor(weights), reduction="sum")
    assert TrainingLoss(task, weights=weights)(batch)[0].item() == pytest.approx(expected.item(), rel=1e-5)


def test_class_weights_reach_the_run(tmp_path):
    task = dm_labs.train("classify", out=tmp_path, steps=1, lr=1e-9, **TINY)
    weighted = dm_labs.train("classify", out=tmp_path / "b", steps=20, lr=0.01, class_weights="negative=99", **TINY)
    before, after = (model.predict("tasty tea")[0]["probabilities"]["negative"] for model in (task, weighted))
    assert after > 0.75 > before


@pytest.mark.parametrize("text", ["この店の料理はとても美味しい", "อาหารอร่อยมาก", "Hund"])
def test_identical_text_has_a_bleu_of_100_in_any_script(text):
    assert bleu([text], [text]) == bleu([text], [["other", text]]) == pytest.approx(100)
    assert bleu([text[:-2]], [text]) < 90


def test_the_model_line_names_the_additions_and_paper_removes_them():
    ours, paper = (untrained("classify", paper=flag, ff=None)[0].describe() for flag in (None, True))
    assert all(part in ours for part in ("bigram embeddings", "mean pooling", "rotary", "pre-norm"))
    assert "gram" not in paper and all(part in paper for part in ("post-norm", "relu", "sinusoidal", "forward 64"))
    task, examples, config = untrained("tag", paper=True, norm="pre")
    assert len(task.ids(["we"])[0]) == 1 and (config.optimizer, config.word_dropout, task.settings.norm) == (
        "adamw",
        0,
        "pre",
    )


def test_an_attention_plot_has_the_chosen_panel_a_colour_bar_and_the_prediction(monkeypatch):
    drawn, task = [], untrained("classify", layers=2)[0]
    monkeypatch.setattr("dm_labs.reporting.figures.save", lambda figure, path: drawn.append(figure))
    task.plot("good soup", "a.png", layer=2, head=1)
    panel, bar = drawn[0].axes
    assert "layer 2, head 1" in panel.get_title() and bar.get_ylabel() == "attention weight"
    assert np.allclose(panel.images[0].get_array(), attention_maps(task, "good soup")["encoder.self_attn"][0][1, 0])
    assert task.predict("good soup")[0]["label"] in drawn[0].texts[0].get_text()
    with pytest.raises(LabError, match="--head must be from 1 to 2"):
        task.plot("good soup", "a.png", head=3)
