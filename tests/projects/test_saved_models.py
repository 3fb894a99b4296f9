"""Models that the released projects saved still open, and give the same answers. Never regenerate the fixtures."""

import json
from pathlib import Path

import pytest
import torch

from dm_projects import (
    p2_translate,
    p2b_paper,
    p3_sentiment,
    p4_gpt,
    p5_llama,
    p6_lora,
    p7_bert,
    p8_vision,
    p9_forecast,
)

SAVED = Path(__file__).parent.parent / "fixtures" / "projects"


def translator():
    return p2_translate.translate(*p2_translate.load(SAVED / "p2_toy.pt"), ["The black cat sees a dog on day 2."])


def classifier():
    ((label, probability),) = p3_sentiment.predict(*p3_sentiment.load(SAVED / "p3_toy.pt"), ["The tea was stale."])
    return [label, round(probability, 3)]


def gpt():
    model, vocab = p4_gpt.load(SAVED / "p4_toy.pt")
    return "".join(vocab.decode(p4_gpt.generate(model, vocab.encode(list("the owl fo")), 30)))


def adapter():
    pytest.importorskip("transformers")
    return p5_llama.reply(*p6_lora.load(SAVED / "p6_toy.pt", str(SAVED / "llama")), "7")


@pytest.mark.parametrize("answer", [translator, classifier, gpt, adapter])
def test_a_saved_model_gives_the_answer_that_it_gave_when_it_was_saved(answer):
    assert answer() == json.loads((SAVED / "answers.json").read_bytes())[answer.__name__]


def paper():
    model, subwords = p2b_paper.load(SAVED / "p2b_toy.pt")
    text = "The black cat sees a dog on day 2."
    ids = torch.tensor([p2b_paper.encode(text, subwords)])
    scores, _ = p2_translate.teacher_forcing(model, ids, ids)
    return [p2b_paper.translate(model, subwords, text, beam) for beam in (1, 4)], scores[:, -1].tolist()


def bert():
    model, vocab = p7_bert.load(SAVED / "p7_toy.pt")
    ids = [p7_bert.CLS, *vocab.encode(["the", "[MASK]", "was", "stale"]), p7_bert.SEP]
    tokens, probabilities = p7_bert.fill_mask(model, ids, p7_bert.MASK)
    hidden = model(torch.tensor([ids + [0]]), torch.tensor([[0, 0, 0, 1, 1, 1, 0]]))
    return vocab.decode(tokens), probabilities + model.next_sentence(hidden[0, 0]).tolist()


def vision():
    model, names = p8_vision.load(SAVED / "p8_toy.pt")
    pictures = torch.arange(2 * 28 * 28).reshape(2, 1, 28, 28) % 11 / 10
    choices, weights = p8_vision.where_it_looks(model, pictures)
    scores, _ = p8_vision.classify(model, pictures, choices)
    return [names[choice] for choice in choices], scores.flatten().tolist() + weights[0, 0].tolist()


def forecaster():
    model, mean, deviation = p9_forecast.load(SAVED / "p9_toy.pt")
    history = (torch.arange(48.0) / 4).sin().reshape(1, 1, 48) + 3
    return [], (model((history - mean) / deviation) * deviation + mean).flatten().tolist()


@pytest.mark.parametrize("answer", [paper, bert, vision, forecaster])
def test_a_saved_model_gives_the_words_and_the_numbers_that_it_gave_when_it_was_saved(answer):
    words, numbers = json.loads((SAVED / "answers_9ef6f94.json").read_bytes())[answer.__name__]
    assert answer() == (words, pytest.approx(numbers, abs=1e-4))
