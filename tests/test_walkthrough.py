"""docs/walkthrough.html shows a real model's numbers, and is in step with the code that makes it."""

import copy
import json
import re

import pytest
import torch
from pages import DATA, PHONE, cells, data_of, is_on_screen, numbers, opened, weights_of

from dm_labs.reporting.page import web_page
from docs.walkthrough import make
from docs.walkthrough.stops import BOXES, STOPS, TITLE

pytestmark = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")


@pytest.fixture(scope="module")
def translator():
    vocabs = [make.Vocabulary([make.tokenize(text)]) for text in (make.SENTENCE, make.TRANSLATION)]
    torch.manual_seed(0)
    return make.Translator(make.make_model(*map(len, vocabs), **make.SIZES).eval(), *vocabs)


def test_the_saved_page_is_todays_and_translates_its_sentence(translator):
    saved, text = data_of(make.PAGE), make.PAGE.read_text(encoding="utf-8")
    assert re.sub(DATA, "", text) == re.sub(DATA, "", web_page({}, TITLE["en"])), "run python -m docs.walkthrough.make"
    assert [one["word"] for one in saved["passes"]] == [*make.tokenize(make.TRANSLATION), "<end>"]
    for old, new in zip(saved["passes"][0]["steps"], make.walkthrough(translator, 1)["passes"][0]["steps"]):
        assert all(old[key] == new[key] for key in ("lesson", "title", "text", "formula", "code", "place"))


def test_each_step_has_two_sentences_and_each_notebook_links_to_its_lesson():
    for stop in STOPS:
        assert len(re.findall(r"\.(?: |$)", stop.english[1])) == stop.chinese[1].count("。") == 2, stop.english[0]
    saved = data_of(make.PAGE)
    for path in make.PAGE.parent.glob("notebooks/*/dm0*.ipynb"):
        opening = "".join(json.loads(path.read_bytes())["cells"][0]["source"])
        assert f"/docs/walkthrough.html#{path.name[:4]}&lang={path.parent.name})" in opening
        assert STOPS[saved["anchors"][path.name[:4]]["step"]].lesson == int(path.name[3])


def test_the_numbers_are_the_models(translator):
    model, target = translator.model, [1, 4, 5]
    one = make.Pass(translator, target)
    steps = {step["title"]["en"]: step for step in one.data()["steps"]}
    memory = model.encode(one.source, None)
    shares = model(one.source, torch.tensor([target]), None, make.subsequent_mask(3))[0, -1].exp()
    assert torch.allclose(numbers(steps["The encoder's output"]["tensors"][0]["numbers"]), memory.flatten(), atol=1e-5)
    for token, share in steps["Probabilities"]["bars"]:
        assert share == pytest.approx(shares[translator.target_vocab.ids[token]].item(), abs=1e-5)
    stack, layer = steps["Cross-attention"]["attention"]
    assert torch.allclose(weights_of(one.stacks[stack])[layer], model.decoder.layers[0].src_attn.attn[0], atol=1e-4)


def test_each_add_and_norm_shows_the_models_sum_scale_and_shift(translator):
    model = copy.deepcopy(translator.model)
    sublayers = [*model.encoder.layers[0].sublayer, *model.decoder.layers[0].sublayer]
    expected = []
    for sublayer in sublayers:
        torch.nn.init.normal_(sublayer.norm.weight)
        torch.nn.init.normal_(sublayer.norm.bias)
        sublayer.register_forward_hook(lambda _, given, result: expected.append((given[0][0], result[0])))
    steps = make.Pass(translator._replace(model=model), [1, 4, 5]).data()["steps"]
    shown = [step["tensors"] for stop, step in zip(STOPS, steps) if BOXES[stop.box][1] == "norm"]
    assert len(shown) == len(expected) == 5
    for sublayer, tensors, (given, returned) in zip(sublayers, shown, expected):
        x, added, total, normalised, (scale, shift), result = (numbers(one["numbers"]).view(-1, 8) for one in tensors)
        assert torch.equal(x, given) and torch.equal(result, returned)
        assert torch.equal(scale, sublayer.norm.weight) and torch.equal(shift, sublayer.norm.bias)
        assert torch.allclose(x + added, total) and torch.allclose(scale * normalised + shift, result, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("language, width", [("en", 1366), ("zh", 390)])
def test_the_keyboard_goes_through_every_step_and_word(language, width):
    saved = data_of(make.PAGE)
    with opened(make.PAGE, f"#lang={language}", viewport={"width": width, "height": 800}) as tab:
        for number, one in enumerate(saved["passes"]):
            for step in one["steps"][saved["again"] if number else 0 :]:
                assert tab.text_content("#step h2").startswith(step["title"][language])
                if step["tensors"]:
                    expected = torch.cat([numbers(tensor["numbers"]) for tensor in step["tensors"]]).tolist()
                    assert cells(tab, "#step td") == pytest.approx(expected, abs=0.0051)
                assert tab.evaluate("document.documentElement.scrollWidth") == width
                tab.keyboard.press("ArrowRight")
        assert tab.is_disabled("#next")
        tab.goto(make.PAGE.as_uri() + "#dm06&lang=en")
        assert tab.text_content("#step h2") == "Cross-attentionLesson 6"
        tab.select_option("#lesson", label="Lesson 8")
        assert tab.text_content("#step h2") == "ProbabilitiesLesson 8"


@pytest.mark.slow
def test_on_a_phone_each_block_opens_a_step_of_its_own_in_sight():
    with opened(make.PAGE, **PHONE) as tab:
        for at, (_, kind, english, _) in enumerate(BOXES.values()):
            if kind != "other":
                tab.tap(f"#block-{at}")
                tab.wait_for_selector(f".current > #block-{at}", timeout=30_000)
                assert is_on_screen(tab, "#step h2"), english
                if kind == "norm":
                    assert "their sum" in tab.text_content("#step") and "scale γ and shift β" in tab.text_content(
                        "#step"
                    )


# The step, how many cells it has, and which of them can be read now.
CELLS_IN_SIGHT = """() => {
  const cells = [...document.querySelectorAll("#step td")];
  const edge = document.getElementById("step").getBoundingClientRect();
  const isSeen = box => box.top >= 0 && box.bottom <= innerHeight && box.right <= edge.right + 1;
  const seen = [...cells.keys()].filter(at => isSeen(cells[at].getBoundingClientRect()));
  return [document.getElementById("count").textContent, cells.length, seen];
}"""


@pytest.mark.slow
@pytest.mark.parametrize("key, start", [("PageDown", "#pass=7&step=0&lang=en"), ("PageUp", "#pass=0&step=99&lang=zh")])
def test_a_clicker_shows_every_number_on_a_small_projector(key, start):
    with opened(make.PAGE, start, viewport={"width": 1024, "height": 768}) as tab:
        unseen = {}
        for _ in range(3 * len(STOPS)):
            step, count, seen = tab.evaluate(CELLS_IN_SIGHT)
            unseen[step] = unseen.get(step, set(range(count))) - set(seen)
            tab.keyboard.press(key)
        assert len(unseen) == len(STOPS) and not [step for step, left in unseen.items() if left]
