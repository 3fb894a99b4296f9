import json
import random

import pytest
import torch
from copies import run_copy
from installs import hub_is_reachable

from dm_projects.p7_bert import (
    CLS,
    MASK,
    SEP,
    Bert,
    BertClassifier,
    fill_mask,
    load_pretrained,
    mask_tokens,
    sentence_pairs,
)


def test_15_percent_are_chosen_and_of_those_80_are_masked_10_replaced_and_10_kept():
    ids = torch.randint(1000, (400, 500))
    inputs, chosen = mask_tokens(ids, 1000)
    assert not chosen[ids <= MASK].any() and torch.equal(inputs[~chosen], ids[~chosen])
    masked, kept = inputs[chosen] == MASK, inputs[chosen] == ids[chosen]
    shares = [each.float().mean().item() for each in (chosen, masked, kept, ~masked & ~kept)]
    assert shares == pytest.approx([0.15, 0.8, 0.1, 0.1], abs=0.007) and inputs[chosen].min() == MASK


def test_half_the_pairs_continue_their_own_text_and_the_segments_mark_the_parts():
    random.seed(0)
    pairs = sentence_pairs([[n] * 5 for n in range(10, 1010)])
    for ids, segments, (is_random,) in pairs:
        assert ids == [CLS, *[ids[1]] * 2, SEP, *[ids[4]] * 3, SEP] and segments == [0] * 4 + [1] * 4
        assert is_random or ids[1] == ids[4]
    assert 450 < sum(ids[1] != ids[4] for ids, _, _ in pairs) < 550


def test_padding_changes_no_answer():
    model = BertClassifier(Bert(9, 1, 8, 8, 2, 9, 0.0), 3)
    assert torch.allclose(model(torch.tensor([[1, 5, 2]])), model(torch.tensor([[1, 5, 2, 0, 0]])), atol=1e-6)


def test_texts_that_share_no_word_get_one_line(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("label,review\n" + "".join(f"{n % 2},word{n}\n" for n in range(40)))
    with pytest.raises(SystemExit, match="no word occurs twice"):
        run_copy("p7_bert", monkeypatch, arguments=[tmp_path / "a.csv"])


def save_bert(folder, kind):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    sizes = dict(vocab_size=9, hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12)
    theirs = getattr(transformers, kind)(transformers.BertConfig(**sizes, layer_norm_eps=0.01)).eval()
    for weight in theirs.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    theirs.save_pretrained(folder)
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a")).save(str(folder / "tokenizer.json"))
    return theirs


def test_both_heads_equal_those_of_transformers_with_segments_and_padding(tmp_path):
    theirs = save_bert(tmp_path, "BertForPreTraining")
    ours, _ = load_pretrained(str(tmp_path))
    ids, segments = torch.tensor([[1, 5, 2, 6, 2, 0]]), torch.tensor([[0, 0, 0, 1, 1, 0]])
    expected, hidden = theirs(ids, attention_mask=ids != 0, token_type_ids=segments), ours(ids, segments)
    assert torch.allclose(ours.word_scores(hidden)[:, :5], expected.prediction_logits[:, :5], atol=1e-5)
    assert torch.allclose(ours.next_sentence(hidden[:, 0]), expected.seq_relationship_logits, atol=1e-5)


def test_with_a_published_model_only_a_head_is_trained_and_nothing_is_saved(tmp_path, monkeypatch, capsys):
    save_bert(tmp_path, "BertForPreTraining")
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "a": 1, "[MASK]": 2}, "a"))
    tokenizer.add_special_tokens(["[MASK]"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("label,review\n" + "".join(f"{n % 2},word{n}\n" for n in range(40)))
    run_copy("p7_bert", monkeypatch, arguments=["a.csv", "--seed", 1, tmp_path])
    output = capsys.readouterr().out
    assert "frozen, with a head" in output and "masked-word loss" not in output and not (tmp_path / "runs").exists()


def test_another_kind_of_model_gets_one_line(tmp_path):
    save_bert(tmp_path, "BertModel")
    with pytest.raises(SystemExit, match="lacks the weight .*expected a BERT"):
        load_pretrained(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "roberta"}))
    with pytest.raises(SystemExit, match="its model_type is roberta"):
        load_pretrained(str(tmp_path))


@pytest.mark.slow
def test_the_real_chinese_bert_fills_the_mask_as_in_transformers():
    if not hub_is_reachable():
        pytest.skip("there is no network")
    name, text = "google-bert/bert-base-chinese", "味道很[MASK]。"
    expected = pytest.importorskip("transformers").pipeline("fill-mask", name, device="cpu")(text)
    bert, tokenizer = load_pretrained(name)
    tokens, shares = fill_mask(bert, tokenizer.encode(text).ids, tokenizer.token_to_id("[MASK]"))
    assert tokens == [each["token"] for each in expected]
    assert shares == pytest.approx([each["score"] for each in expected], abs=1e-4)
