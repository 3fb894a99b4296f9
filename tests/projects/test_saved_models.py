"""Models that the released projects saved still open, and give the same answers. Never regenerate the fixtures."""

import json
from pathlib import Path

import pytest

from dm_projects import p2_translate, p3_sentiment, p4_gpt, p5_llama, p6_lora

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
