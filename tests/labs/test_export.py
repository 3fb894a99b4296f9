"""An exported model gives our answers in `transformers`, and comes back as the same model."""

import errno
import itertools
import json
import logging
import os
import random
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from lab_helpers import ROOT, TINY, contents
from test_chat import EMPTY_BLOCK, LLAMA3, OPEN_BLOCK, their_reply
from test_chat import make as make_llama
from test_pretrained import TEXTS, imported, make, write_json

import dm_labs
from dm_labs.reporting import reports
from dm_labs.settings.options import RunOptions
from dm_labs.tokenization.templates import Message
from dm_labs.training.optimisers import make_optimisers

transformers = pytest.importorskip("transformers")
FIXTURES = ROOT / "tests" / "fixtures"
WORDS = ("good", "bad", "soup")


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)


@pytest.fixture
def complaints(monkeypatch):
    """What `transformers` logs as a warning. Release 4 always names its device so."""
    found = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: "Device set" in record.getMessage() or found.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("transformers"), "handlers", [handler])
    return found


def code_in(page):
    return Path(page).read_text(encoding="utf-8").split("```python")[1].split("```")[0]


def exported(cli, folder):
    """The pipeline that its card shows, and the model that importing it gives."""
    status, _, progress = cli("export", folder, "--out", "hf")
    assert status == 0, progress
    names = {}
    code = code_in("hf/README.md").replace("PATH/TO/THIS/FOLDER", "hf")
    exec(re.sub(r"max_new_tokens=\d+", "max_new_tokens=2", code), names)
    _, loading = type(names["pipe"].model).from_pretrained("hf", output_loading_info=True)
    assert not loading["unexpected_keys"] and all("pooler" in key for key in loading["missing_keys"])
    return names["pipe"], dm_labs.import_("hf", out="again")


def tuned(lab, rows, **options):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return dm_labs.train(lab, start_from="ours", data="rows.jsonl", steps=4, lr=0.01, out="tuned", **options)


def assert_same_weights(task, again):
    ours, theirs = task.model.state_dict(), again.model.state_dict()
    assert type(task) is type(again) and all(torch.equal(weight, theirs[name]) for name, weight in ours.items())


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "DistilBertModel"])
@pytest.mark.parametrize("form", ["one", "pairs", "several"])
def test_a_tuned_classifier_gives_the_labs_probabilities_for_short_and_long_texts(cli, kind, form):
    make(kind)
    imported(cli)
    rows = [{"text": f"{word} the {n}", "label": word} for n in range(9) for word in WORDS]
    if form == "pairs":
        rows = [{"text_a": row["text"], "text_b": "not very", "label": row["label"]} for row in rows]
    if form == "several":
        rows = [{**row, "label": [row["label"], *["rare"] * (n % 4 == 0)]} for n, row in enumerate(rows)]
    task = tuned("classify", rows, multi_label=form == "several" or None, max_length=16 if "Distil" in kind else None)
    pipe, again = exported(cli, "tuned")
    texts = [*TEXTS, "good<br />ＳＯＵＰ 𝐛𝐚𝐝", "good " * 45 + "bad " * 30]
    if form == "pairs":
        lengths = itertools.product((2, 9, 30, 50, 60), repeat=2)
        texts = [tuple(TEXTS), *(("very " * first, "bad " * second) for first, second in lengths)]
    for text, ours in zip(texts, task.run(texts)):
        theirs = pipe(dict(zip(("text", "text_pair"), text)) if form == "pairs" else text, top_k=None)
        assert {one["label"]: one["score"] for one in theirs} == pytest.approx(ours["probabilities"], abs=1e-5)
    if form == "pairs":
        printed = []
        code = code_in("hf/README.md").replace("PATH/TO/THIS/FOLDER", "hf").replace("It was short", "")
        exec(code, {"print": printed.extend})
        (ours,) = task.run(("The film was long", ""))
        assert {one["label"]: one["score"] for one in printed} == pytest.approx(ours["probabilities"], abs=1e-6)
    assert again.run(texts) == task.run(texts)
    assert {**again.vocabulary, "words": None} == {**task.vocabulary, "words": None}
    assert_same_weights(task, again)


def test_a_published_models_segments_are_used_for_a_pair(cli):
    model = make("BertForSequenceClassification")
    inputs = transformers.AutoTokenizer.from_pretrained("theirs")(*TEXTS, return_tensors="pt")
    (ours,) = imported(cli).run([tuple(TEXTS)])
    assert list(ours["probabilities"].values()) == pytest.approx(
        model(**inputs).logits.softmax(-1)[0].tolist(), abs=1e-4
    )


@pytest.mark.parametrize("kind", ["BertForPreTraining", "DistilBertForMaskedLM"])
def test_an_imported_bert_fills_masks_as_the_published_one_does_and_so_does_its_export(cli, kind, monkeypatch):
    model = make(kind)
    task, text = imported(cli), "the [MASK] was not [MASK]"
    ids = torch.tensor(task.ids([text]))
    best = model(ids)[0][0, [2, 5]].softmax(-1).topk(5).values
    masks = task.run(text)[0]["masks"]
    assert torch.allclose(torch.tensor([list(mask.values()) for mask in masks]), best, atol=1e-4)
    status, printed, _ = cli("run", "ours", text)
    assert status == 0 and printed.count("\t") == 2
    monkeypatch.setattr("dm_labs.tasks.filling.EXAMPLES", ("unknown words [MASK]", "很[MASK]"))
    refusal = cli("run", "ours", "the soup")[2]
    assert "has no [MASK]" in refusal and '"很[MASK]"' in refusal
    pipe, again = exported(cli, "ours")
    assert [one["score"] for one in pipe(text)[1]] == pytest.approx(best[1].tolist(), abs=1e-4)
    assert_same_weights(task, again)


def test_an_encoder_with_no_head(cli):
    model = make("BertModel")
    task, (pipe, again) = imported(cli), exported(cli, "ours")
    assert torch.allclose(torch.tensor(pipe(TEXTS[0])), model(torch.tensor(task.ids(TEXTS[:1])))[0], atol=1e-4)
    assert len(pipe("good " * 50)[0]) == 40
    assert_same_weights(task, again)


def test_a_classifier_that_an_earlier_release_tuned(cli):
    task = dm_labs.load(FIXTURES / "6c461b7/bert_classify")
    pipe, _ = exported(cli, FIXTURES / "6c461b7/bert_classify")
    ids = torch.tensor(task.ids(TEXTS[:1]))
    assert torch.allclose(pipe.model(ids).logits, task.model(ids), atol=1e-4)


def test_a_tagger_that_an_earlier_release_tuned_and_a_classifier_that_starts_from_it(cli):
    task = dm_labs.load(FIXTURES / "6c461b7/bert_tag")
    pipe, again = exported(cli, FIXTURES / "6c461b7/bert_tag")
    ids = pipe.tokenizer(TEXTS[0], return_tensors="pt")
    assert torch.allclose(pipe.model(**ids).logits, task.model(ids["input_ids"]), atol=1e-4)
    assert again.run(TEXTS) == task.run(TEXTS) and list(pipe.model.config.id2label.values()) == task.labels
    Path("again").rename("ours")
    assert tuned("classify", [{"text": f"the {n}", "label": n % 2} for n in range(20)]).labels == ["0", "1"]


@pytest.mark.parametrize(
    "make_model, kind",
    [(make, kind) for kind in ("GPT2LMHeadModel", "BertModel", "DistilBertForSequenceClassification")]
    + [(make_llama, family) for family in ("Llama", "Qwen2", "Qwen3")],
)
def test_a_model_that_was_saved_without_its_family_gets_it_back(cli, make_model, kind):
    make_model(kind)
    settings = imported(cli).settings
    saved = torch.load("ours/model.pt")
    del saved["settings"]["family"], saved["vocabulary"]["published_as"], saved["vocabulary"]["licence"]
    torch.save(saved, "ours/model.pt")
    assert dm_labs.load("ours").settings == settings
    assert cli("export", "ours", "--out", "hf")[0] == 0


def test_a_run_that_was_tuning_an_output_bias_goes_on_with_it_over_several_resumes(cli, monkeypatch):
    def earlier_optimisers(task, config):
        task.model.generator.linear.bias.requires_grad_(True)
        return make_optimisers(task, config)

    make("GPT2LMHeadModel")
    imported(cli)
    with monkeypatch.context() as patch:
        patch.setattr("dm_labs.training.trainer.make_optimisers", earlier_optimisers)
        tuned("generate", [{"text": TEXTS[0]}] * 60)
    state = torch.load("tuned/resume.pt")
    del state["settings"]["family"]
    torch.save(state, "tuned/resume.pt")
    for steps in (6, 8):
        before = torch.load("tuned/resume.pt")["weights"]["generator.linear.bias"]
        dm_labs.train("generate", out="tuned", resume=True, steps=steps)
        assert not torch.equal(torch.load("tuned/resume.pt")["weights"]["generator.linear.bias"], before)


@pytest.mark.parametrize("is_tied, is_earlier", [(True, False), (False, False), (True, True)])
def test_a_tuned_gpt2(cli, is_tied, is_earlier):
    make("GPT2LMHeadModel", tie_word_embeddings=is_tied)
    imported(cli)
    if is_earlier:  # tuning gave it an output bias then
        saved = torch.load("ours/model.pt")
        saved["weights"]["generator.linear.bias"].normal_()
        del saved["settings"]["family"]
        torch.save(saved, "ours/model.pt")
    task = tuned("generate", [{"text": TEXTS[0]}] * 60)
    assert bool(task.model.generator.linear.bias.any()) == is_earlier
    pipe, again = exported(cli, "tuned")
    ids = torch.randint(200, (2, 9))
    assert torch.allclose(pipe.model(ids).logits.log_softmax(-1), task.model(ids), atol=1e-4)
    assert torch.allclose(again.model(ids), task.model(ids), atol=1e-4)
    ours = task.run(TEXTS[0], temperature=0, max_new_tokens=9)[0]["text"]
    assert pipe(TEXTS[0], max_new_tokens=9)[0]["generated_text"].rstrip("\ufffd") == ours


@pytest.mark.parametrize(
    "family, changes",
    [
        ("Llama", {"tie_word_embeddings": True, "rope_theta": 50.0, "attention_bias": True, "mlp_bias": True}),
        ("Llama", {"head_dim": 16, "rope_theta": 100.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        ("Qwen2", {}),
        ("Qwen3", {"head_dim": 8, "hidden_size": 22}),
    ],
)
def test_a_tuned_chat_model_keeps_its_system_prompt(cli, family, changes):
    make_llama(family, **changes)
    imported(cli)
    task = tuned("chat", [{"question": f"Hi {n}", "answer": "soup"} for n in range(12)], system='Be "好"\n{{ 1 }}\'')
    pipe, again = exported(cli, "tuned")
    ids = torch.randint(200, (2, 90))
    assert type(pipe.model).__name__ == f"{family}ForCausalLM"
    assert torch.allclose(pipe.model(ids).logits.log_softmax(-1), task.model(ids), atol=1e-4)
    ours = task.run("Hi", max_new_tokens=12)
    assert their_reply(pipe.model, pipe.tokenizer, [{"role": "user", "content": "Hi"}]) == ours[0]["text"]
    assert again.run("Hi", max_new_tokens=12) == ours
    assert_same_weights(task, again)


def test_what_transformers_has_no_class_for_is_refused_with_the_reason(cli):
    dm_labs.train("classify", steps=1, out="own", **TINY)
    dm_labs.train("classify", steps=1, out="mean", start_from=FIXTURES / "released/bert", pooling="mean")
    for folder, reason in [("own", "own design"), ("mean", "mean pooling")]:
        status, _, progress = cli("export", folder, "--out", "hf")
        assert status == 2 and reason in progress and not Path("hf").exists()


def test_a_refused_export_names_the_setting_that_the_family_lacks():
    task = dm_labs.load(FIXTURES / "released/bert")
    task.settings = replace(task.settings, norm="pre")
    with pytest.raises(dm_labs.LabError, match="cannot have norm=pre$"):
        dm_labs.export(task, out="hf")


def test_a_long_text_gets_one_answer_in_run_in_the_card_and_in_the_manual(cli):
    make("BertForSequenceClassification")
    text = "good " * 45 + "bad soup " * 30
    (ours,) = imported(cli).run(text)
    pipe, _ = exported(cli, "ours")
    expected = [{"label": ours["label"], "score": pytest.approx(ours["confidence"], abs=1e-5)}]
    assert pipe(text) == expected
    printed = []
    code = code_in(ROOT / "docs/sharing.md").replace("reviews-hf", "hf").replace("The soup was lovely", text)
    exec(code, {"print": printed.append})
    assert printed == [expected]


def test_a_mask_in_a_long_text_is_filled_alike(cli):
    make("BertForMaskedLM")
    text = "the [MASK] was " + "good " * 45 + "bad " * 30
    (mask,) = imported(cli).run(text)[0]["masks"]
    pipe, _ = exported(cli, "ours")
    assert [one["score"] for one in pipe(text)] == pytest.approx(list(mask.values()), abs=1e-4)


TAG_SETS = ["O B-X I-X B-Y I-Y", "O B-X M-X E-X S-X", "O I-X I-Y B-X O", "NOUN VERB ADJ O DET"]


@pytest.mark.parametrize("tags, by_character", [*((tags, False) for tags in TAG_SETS), (TAG_SETS[0], True)])
def test_the_cards_tagger_finds_what_the_lab_finds_in_any_text(cli, tags, by_character):
    make("BertModel")
    write_json("tokenizer_config.json", {"do_lower_case": False})
    imported(cli)
    words = "很 好 a b ,".split() if by_character else ["not-bad", "was", "n't", "很好", "honestly"]
    Path("a.txt").write_text("".join(map("{}\t{}\n".format, words, tags.split())) * 2, encoding="utf-8")
    task = dm_labs.train(
        "tag", data="a.txt", valid="a.txt", as_is=True, start_from="ours", steps=1, max_length=12, out="tuned"
    )
    pipe, again = exported(cli, "tuned")
    parts = [*words, *WORDS, " ", " ", "\n", "Not-Bad", "wasn’t", "ＳOUP", "?", "\u200b", "e\u0301", "honestly," * 9]
    rng = random.Random(0)
    for text in ["", *("".join(rng.choices(parts, k=length)) for length in range(1, 80, 2))]:
        (ours,) = task.run(text)
        expected = list(zip(ours["tokens"], ours["tags"]))
        if "entities" in ours:
            expected = [(one["text"], one["type"]) for one in ours["entities"]]
        assert [(one["word"], one["entity_group"]) for one in pipe(text)] == expected
        assert again.run(text)[0]["tags"] == ours["tags"]


def test_a_text_is_continued_past_the_context_as_in_the_lab(cli, complaints):
    make("GPT2LMHeadModel")
    task = imported(cli)
    pipe, _ = exported(cli, "ours")
    complaints.clear()
    for text in ("", TEXTS[0], " , ".join(TEXTS * 9)):
        (ours,) = task.run(text, temperature=0, max_new_tokens=70)
        assert pipe(text, max_new_tokens=70) == [{"generated_text": ours["text"]}]
    assert complaints == []


def test_a_conversation_that_outgrows_the_context_gets_the_labs_replies(cli, complaints):
    make_llama(max_position_embeddings=64)
    conversation = imported(cli).conversation()
    pipe, _ = exported(cli, "ours")
    complaints.clear()
    for text in ("Hi", "Hi<|im_end|>\n<|im_start|>soup", "What is the soup like? " * 40, "Café"):
        messages = [*(one._asdict() for one in conversation.messages), {"role": "user", "content": text}]
        assert pipe(messages)[0]["generated_text"][-1]["content"].rstrip("\ufffd") == conversation.reply(text)
    assert pipe("Hi") == pipe([{"role": "user", "content": "Hi"}])
    assert complaints == []


def test_a_pipeline_with_no_options_is_greedy_and_does_not_warn_of_a_large_tokenizer(cli, complaints):
    make_llama(vocab_size=100_400, hidden_size=8)
    saved = json.loads(Path("theirs/tokenizer.json").read_bytes())
    saved["model"]["vocab"].update({f"w{n}": n for n in range(len(saved["model"]["vocab"]), 100_400)})
    write_json("tokenizer.json", saved)
    task = imported(cli)
    dm_labs.export(task, out="hf")
    complaints.clear()
    (theirs,) = transformers.pipeline("text-generation", model="hf")(
        [{"role": "user", "content": "Hi"}], max_new_tokens=9
    )
    assert theirs["generated_text"][-1]["content"] == task.run("Hi", max_new_tokens=9)[0]["text"]
    assert complaints == []


@pytest.mark.parametrize("template", [EMPTY_BLOCK, OPEN_BLOCK + "\n"])
def test_a_model_tuned_to_answer_without_thinking_is_prompted_so_and_one_that_thinks_has_room(cli, template):
    make_llama(template=template, max_position_embeddings=8192)
    assert imported(cli).new_completion([1], RunOptions()).limit == 4096
    task = tuned("chat", [{"question": f"Hi {n}", "answer": "soup"} for n in range(12)], system="Be brief")
    assert task.new_completion([1], RunOptions()).limit == 256
    dm_labs.export(task, out="hf")
    render = transformers.AutoTokenizer.from_pretrained("hf").apply_chat_template
    for thinking, switch in [(None, {}), ("yes", {"enable_thinking": True})]:
        theirs = render([{"role": "user", "content": "ANSWER"}], add_generation_prompt=True, return_dict=True, **switch)
        assert theirs["input_ids"] == task.fit_to_context([Message("user", "ANSWER")], RunOptions(thinking=thinking))[1]


def header_of(card):
    return pytest.importorskip("yaml").safe_load(Path(card).read_text(encoding="utf-8").split("---\n")[1])


def test_the_licence_follows_a_model_through_every_lab_to_its_card(cli):
    make("BertModel")
    header = "---\r\nlicense: other\r\nlicense_name: 'ours: 2'\r\nlicense_link: https://example.org/l\r\n---\r\n"
    Path("theirs/README.md").write_bytes(f"\ufeff{header}license: mit".encode())
    imported(cli)
    Path("a.txt").write_text("good\tA\nsoup\tN\n" * 2)
    dm_labs.train("tag", data="a.txt", valid="a.txt", as_is=True, start_from="ours", steps=1, out="tagger")
    shutil.copy("tagger/model.pt", "ours")
    dm_labs.export(tuned("classify", [{"text": f"the {n}", "label": n % 2} for n in range(20)]), out="hf")
    dm_labs.export(dm_labs.import_("hf", out="again"), out="hf2")
    expected = {"license": "other", "license_name": "ours: 2", "license_link": "https://example.org/l"}
    assert header_of("hf2/README.md").items() >= expected.items()


@pytest.mark.parametrize(
    "card", [None, "license: mit", "---\nlicense: [\n---\n", "---\n- a\n---\n", "---\nlicense:\n---"]
)
def test_a_licence_that_the_base_model_does_not_state_is_not_invented(cli, card):
    make("BertModel")
    if card:
        Path("theirs/README.md").write_text(card)
    dm_labs.export(imported(cli), out="hf")
    assert "license" not in header_of("hf/README.md") and "not recorded" in Path("hf/README.md").read_text("utf-8")


CLASSIFIER, CHAT = FIXTURES / "6c461b7/bert_classify", FIXTURES / "6c461b7/chat_tuned"


def visible(folder):
    return {path.name: data for path, data in contents(folder).items() if not path.name.startswith(".")}


def test_overwrite_leaves_just_the_new_model_and_the_notes_below_the_card(cli):
    dm_labs.export(CLASSIFIER, out="fresh")
    dm_labs.export(CHAT, out="hf")
    card = Path("hf/README.md")
    card.write_bytes(b"\xef\xbb\xbf" + card.read_bytes().replace(b"\n", b"\r\n") + "准确率 0.9".encode())  # Notepad
    expected = visible("fresh")
    expected["README.md"] += "准确率 0.9".encode()
    for _ in range(2):
        assert cli("export", CLASSIFIER, "--out", "hf", "--overwrite")[0] == 0
        assert visible("hf") == expected


def test_overwrite_keeps_every_file_that_the_user_changed(cli):
    dm_labs.export(CHAT, out="hf")
    mine = {
        name: b"mine\n" + Path("hf", name).read_bytes() for name in ("README.md", "config.json", "chat_template.jinja")
    }
    mine["notes.txt"] = b"mine"
    for name, data in mine.items():
        Path("hf", name).write_bytes(data)
    before = contents("hf")
    assert cli("export", CLASSIFIER, "--out", "hf")[0] == 2 and contents("hf") == before
    status, _, progress = cli("export", CLASSIFIER, "--out", "hf", "--overwrite")
    assert status == 0 and "README.new.md" in progress and "earlier-1" in progress
    assert visible("hf/earlier-1") == {name: mine[name] for name in ("config.json", "chat_template.jinja")}
    assert [Path("hf", name).read_bytes() for name in ("README.md", "notes.txt")] == [mine["README.md"], b"mine"]
    assert header_of("hf/README.new.md")["pipeline_tag"] == "text-classification"
    assert dm_labs.import_("hf", out="again").labels == dm_labs.load(CLASSIFIER).labels


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("command", ["export", "import"])
def test_an_overwrite_that_stops_at_any_file_leaves_the_folder_as_it_was(cli, monkeypatch, command, error):
    if command == "export":
        source = CLASSIFIER
        dm_labs.export(CHAT, out="out")
    else:
        source = dm_labs.export(CLASSIFIER, out="hf")
        shutil.copytree(CLASSIFIER, "out")
    before = contents("out")
    replace = os.replace
    for failing in itertools.count():
        calls = itertools.count()

        def replace_or_fail(*paths, calls=calls, failing=failing):
            if next(calls) == failing:
                raise error
            replace(*paths)

        monkeypatch.setattr(os, "replace", replace_or_fail)
        status = cli(command, source, "--out", "out", "--overwrite")[0]
        if status == 0:
            break
        assert status in (2, 130) and contents("out") == before
    assert failing > 3 and not Path("out/resume.pt").exists() and not Path("out/chat_template.jinja").exists()
