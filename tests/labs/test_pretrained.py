import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from installs import hub_is_reachable

import dm_labs
from dm02_encoder_element import padding_mask
from dm_labs.pretrained.families import FAMILIES
from dm_labs.tasks.generate import Generate
from dm_labs.tasks.plotting import attention_maps

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
safetensors = pytest.importorskip("safetensors.torch")

TEXTS = ["The soup was not very good, honestly", "Café 很好"]
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the soup was not very good bad , honest ##ly cafe 很 好".split()


def make(kind, **changes):
    """Save a tiny random model in ./theirs, with the older kind of tokenizer files."""
    Path("theirs").mkdir()
    sizes = dict(hidden_size=16, num_attention_heads=2, num_hidden_layers=2, max_position_embeddings=40)
    if kind.startswith("GPT2"):
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(TEXTS * 2, special_tokens=["<|endoftext|>"], show_progress=False)
        tokenizer.save_model("theirs")
        sizes.update(vocab_size=tokenizer.get_vocab_size(), bos_token_id=0, eos_token_id=0)
    else:
        Path("theirs/vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
        sizes.update(vocab_size=len(WORDS), **{"hidden_dim" if "Distil" in kind else "intermediate_size": 24})
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**sizes, **changes, attn_implementation="eager")).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained("theirs")
    return model


def imported(cli, name="theirs"):
    status, _, progress = cli("import", name, "--out", "ours")
    assert status == 0, progress
    return dm_labs.load("ours", device="cpu")


def assert_same_encoder(task, model, name):
    batch = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    ids, real = batch["input_ids"], batch["attention_mask"].bool()
    assert task.ids(TEXTS) == [row[mask].tolist() for row, mask in zip(ids, real)]
    theirs = model(ids, attention_mask=real, output_hidden_states=True, output_attentions=True)
    hidden = task.model.encoder(task.model.embed(ids), padding_mask(ids))
    assert (hidden - theirs.hidden_states[-1])[real].abs().max() < 1e-3
    assert (
        attention_maps(task, TEXTS[0])["encoder.self_attn"][0] - torch.stack(theirs.attentions)[:, 0]
    ).abs().max() < 1e-4
    if task.labels:
        assert (task.model(ids) - theirs.logits).abs().max() < 1e-3


@pytest.mark.parametrize(
    "kind, changes, labels",
    [
        ("BertModel", {"layer_norm_eps": 0.1, "hidden_act": "relu"}, 0),
        ("BertModel", {"pad_token_id": WORDS.index("[CLS]")}, 0),
        ("BertForPreTraining", {}, 0),
        ("BertForSequenceClassification", {"num_labels": 3}, 3),
        ("DistilBertForMaskedLM", {}, 0),
        ("DistilBertForSequenceClassification", {}, 2),
    ],
)
def test_the_bert_kind_agrees_with_transformers(cli, kind, changes, labels):
    model = make(kind, **changes)
    task = imported(cli)
    assert len(task.labels) == labels
    assert_same_encoder(task, model, "theirs")


@pytest.mark.parametrize("changes", [{}, {"tie_word_embeddings": False, "n_inner": 20, "layer_norm_epsilon": 0.1}])
def test_gpt2_agrees_with_transformers_and_writes_the_same_text(cli, changes):
    model = make("GPT2LMHeadModel", **changes)
    task, tokenizer = imported(cli), transformers.AutoTokenizer.from_pretrained("theirs")
    ids, real = torch.randint(1, 200, (2, 9)), torch.arange(9) < torch.tensor([[9], [4]])
    assert (task.model(ids) - model(ids, attention_mask=real).logits.log_softmax(-1))[real].abs().max() < 1e-3
    prompt = tokenizer(TEXTS[0], return_tensors="pt")
    weights = torch.stack(model(**prompt, output_attentions=True).attentions)[:, 0]
    assert (attention_maps(task, TEXTS[0])["decoder.self_attn"][0] - weights).abs().max() < 1e-4
    text = tokenizer.decode(model.generate(**prompt, do_sample=False, max_new_tokens=20)[0], skip_special_tokens=True)
    assert task.predict(TEXTS[0], temperature=0, max_new_tokens=20)[0]["text"] == text.rstrip("\ufffd")
    assert task.predict("", seed=0, max_new_tokens=60)[0]["text"]


def write_json(name, content):
    Path("theirs", name).write_text(json.dumps(content))


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    "kind, config, added",
    [
        ("BertModel", {"do_lower_case": False}, False),
        ("BertModel", {"strip_accents": False, "tokenize_chinese_chars": False}, False),
        ("BertModel", {}, True),
        ("GPT2LMHeadModel", {"add_prefix_space": True}, False),
        ("GPT2LMHeadModel", {}, True),
    ],
)
def test_the_tokenizers_other_files_count_as_they_do_in_transformers(cli, kind, config, added, is_whole):
    model = make(kind)
    if is_whole:
        transformers.AutoTokenizer.from_pretrained("theirs").backend_tokenizer.save("theirs/tokenizer.json")
    write_json("tokenizer_config.json", config)
    if added:
        write_json("added_tokens.json", {"oup wa": model.config.vocab_size})
        model.resize_token_embeddings(model.config.vocab_size + 1)
        model.save_pretrained("theirs")
    theirs, task = transformers.AutoTokenizer.from_pretrained("theirs"), imported(cli)
    ours = task.words if task.lab == "classify" else task.tokens
    assert [ours.encode(text) for text in TEXTS] == theirs(TEXTS)["input_ids"]


def test_a_gpt2_with_berts_tokenizer_is_refused(cli):
    make("GPT2LMHeadModel")
    Path("theirs/vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    change_config(tokenizer_class="BertTokenizer")
    status, _, progress = cli("import", "theirs", "--out", "ours")
    assert status == 2 and "WordPiece" in progress


def test_an_imported_vocabulary_that_misses_the_text_stops_the_run(cli):
    make("BertModel")
    imported(cli)
    Path("a.csv").write_text(
        "text,label\n" + "".join(f"天气{chr(0x4E00 + n)},{n % 2}\n" for n in range(20)), encoding="utf-8"
    )
    status, _, progress = cli("train", "classify", "--start-from", "ours", "--data", "a.csv")
    assert status == 2 and "does not know 100%" in progress


def test_tuning_on_shorter_texts_keeps_the_models_context(cli, monkeypatch):
    make("GPT2LMHeadModel")
    imported(cli)
    Path("a.txt").write_text(f"{TEXTS[0]}\n" * 60)
    lengths, logits, defaults = set(), Generate.logits, Generate.defaults
    monkeypatch.setattr(Generate, "defaults", lambda run: replace(defaults(run), max_length=8))
    monkeypatch.setattr(
        Generate, "logits", lambda task, batch, *more: lengths.add(len(batch[-1].inputs)) or logits(task, batch, *more)
    )
    task = dm_labs.train("generate", data="a.txt", start_from="ours", steps=2)
    assert max(lengths) == 8 and task.settings.max_length == task.model.embed[1].pe.size(1) == 40


def test_a_new_family_is_one_class_and_one_line(cli, monkeypatch):
    class Renamed(FAMILIES["bert"]):
        sizes = {**FAMILIES["bert"].sizes, "width": "breadth"}

    make("BertModel")
    change_config(model_type="renamed", breadth=16, hidden_size=0)
    monkeypatch.setitem(FAMILIES, "renamed", Renamed)
    assert imported(cli).settings.width == 16


@pytest.mark.slow
def test_the_smallest_real_model_agrees_with_transformers(cli):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    if not hub_is_reachable():
        pytest.skip("there is no network")
    task = imported(cli, name)
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    assert_same_encoder(task, model, name)


def test_an_encoder_says_what_to_do_instead_and_can_be_fine_tuned(cli):
    make("BertModel")
    before = imported(cli).model.state_dict()
    Path("a.csv").write_text(
        "text,label\n" + "".join(f"{w} soup {n},{w}\n" for n in range(20) for w in ("good", "bad"))
    )
    for command in (["run", "ours", "hello"], ["score", "ours", "--data", "a.csv"]):
        status, _, progress = cli(*command)
        assert status == 2 and "--start-from" in progress
    options = dict(data="a.csv", start_from="ours", out="tuned", max_length=16, device="cpu")
    task = dm_labs.train("classify", steps=60, lr=0.01, **options)
    after = task.model.state_dict()
    assert [answer["label"] for answer in task.predict(["good soup 77", "bad soup 77"])] == ["good", "bad"]
    assert torch.equal(before["embed.0.embed.weight"], after["embed.0.embed.weight"])
    assert not torch.equal(*(weights["encoder.layers.0.self_attn.v_proj.weight"] for weights in (before, after)))
    assert dm_labs.train("classify", steps=61, resume=True, **options).labels == ["bad", "good"]


def test_a_classifier_is_tuned_on_lower_case_where_the_vocabulary_has_no_capitals(cli):
    make("BertModel")
    write_json("tokenizer_config.json", {"do_lower_case": False})
    assert imported(cli).words.framed_tokens("很SOUP")[2] == "[UNK]"  # as in `transformers`
    Path("rows.csv").write_text("text,label\n" + "".join(f"{'很' * n}SOUP,{n % 2}\n" for n in range(20)), "utf-8")
    dm_labs.train("classify", data="rows.csv", start_from="ours", steps=1, out="tuned")
    assert dm_labs.load("tuned").words.framed_tokens("很SOUP，Good")[1:-1] == ["很", "soup", ",", "good"]


def test_an_encoder_starts_a_tagger_that_tags_each_word_at_its_first_piece(cli):
    model = make("BertModel")
    imported(cli)
    words, tags = ["honestly", "the", "\u200b", "很", "好", "soup"], ["O", "O", "O", "B-X", "I-X", "B-Y"]
    Path("a.txt").write_text("".join(f"{w}\t{t}\n" for w, t in zip(words, tags)), encoding="utf-8")
    options = dict(data="a.txt", valid="a.txt", as_is=True, start_from="ours")
    options.update(device="cpu", precision="float32", overwrite=True)
    task = dm_labs.train("tag", steps=1, lr=1e-9, **options)
    ids = torch.tensor([[WORDS.index(piece) for piece in "[CLS] honest ##ly the [UNK] 很 好 soup [SEP]".split()]])
    theirs = task.model.head(model(ids).last_hidden_state[0, [1, 3, 4, 5, 6, 7]])
    batch = task.encode([(words, tags), (["soup"], ["O"])])
    assert (task.logits(batch)[0][:6] - theirs).abs().max() < 1e-3
    task = dm_labs.train("tag", steps=60, lr=0.01, max_length=6, **options)  # too short: it is read in parts
    assert task.score("a.txt")["f1"] == 1 and len(task.predict("honestly " * 50)[0]["tags"]) == 50
    assert attention_maps(task, "honestly")["encoder.self_attn"][1] == ["[CLS]", "honest", "##ly", "[SEP]"]


def test_output_ends_at_the_last_whole_character(cli):
    make("GPT2LMHeadModel")
    tokens = imported(cli).tokens
    assert tokens.decode(tokens.encode("很你")[:-1]) == "很"


def test_gpt2_can_be_fine_tuned_and_scored(cli):
    make("GPT2LMHeadModel")
    Path("a.txt").write_text(f"{TEXTS[0]}\n" * 60)
    before = imported(cli).score("a.txt")["loss"]
    assert (
        dm_labs.train("generate", data="a.txt", start_from="ours", steps=20, lr=0.01).score("a.txt")["loss"]
        < before - 0.5
    )


def change_config(**changes):
    path = Path("theirs/config.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def add_weight():
    weights = {name: value.clone() for name, value in safetensors.load_file("theirs/model.safetensors").items()}
    safetensors.save_file({**weights, "adapter.weight": torch.ones(1)}, "theirs/model.safetensors")


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda: change_config(model_type="t5"), "'t5'"),
        (lambda: change_config(position_embedding_type="relative_key"), "relative_key"),
        (lambda: change_config(num_hidden_layers=1), "do not fit"),
        (lambda: change_config(num_hidden_layers=3), "do not fit"),
        (lambda: write_json("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}), "Japanese"),
        (lambda: write_json("added_tokens.json", {"new": 3}), "disagree"),
        (add_weight, "adapter.weight"),
        (lambda: Path("theirs/model.safetensors").rename("theirs/pytorch_model.bin"), "BertModel.from_pretrained"),
        (lambda: Path("theirs/model.safetensors").write_bytes(b"cut"), "cut or damaged"),
        (lambda: Path("theirs/vocab.txt").unlink(), "vocab.txt"),
        (lambda: Path("theirs/config.json").unlink(), "no config.json"),
    ],
)
def test_a_model_that_cannot_be_imported_gets_its_cause_and_leaves_no_folder(cli, spoil, cause):
    make("BertModel")
    spoil()
    status, _, progress = cli("import", "theirs", "--out", "ours")
    assert status == 2 and cause in progress and not Path("ours").exists()


def test_no_network_and_no_extra_are_named(cli, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, _, progress = cli("import", "some/model", "--out", "ours")
    assert status == 2 and "HF_ENDPOINT" in progress
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert '".[pretrained]"' in cli("import", "some/model", "--out", "ours")[2] and not Path("ours").exists()


def test_a_tokenizers_that_is_too_new_is_named_and_the_model_is_not_blamed(cli, monkeypatch):
    make("BertModel")
    imported(cli)
    monkeypatch.setattr(tokenizers, "__version__", "1.0.1")
    for command in (["plot", "ours", "soup"], ["import", "theirs", "--out", "other"]):
        status, _, progress = cli(*command)
        assert status == 2 and '"tokenizers<1"' in progress


def test_a_gated_model_is_told_from_a_missing_one(cli, monkeypatch):
    from huggingface_hub.utils import GatedRepoError

    def refuse(*_):
        raise GatedRepoError.__new__(GatedRepoError)  # its arguments differ between versions

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    status, _, progress = cli("import", "some/model", "--out", "ours")
    assert status == 2 and "licence" in progress and "HF_TOKEN" in progress


def test_the_advice_for_a_bin_file_gives_a_model_that_can_be_imported(cli):
    model = make("BertForSequenceClassification")
    Path("theirs/model.safetensors").unlink()
    torch.save(model.state_dict(), "theirs/pytorch_model.bin")
    exec(cli("import", "theirs", "--out", "ours")[2].split('python -c "')[1].strip().rstrip('"'))
    assert_same_encoder(imported(cli, "converted"), model, "theirs")
