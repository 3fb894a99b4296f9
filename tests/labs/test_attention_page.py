"""`plot --out FILE.html`: the model's own weights, and users' text as text."""

import re

import pytest
import torch
from lab_helpers import LABS, untrained
from pages import HOSTILE, PHONE, cells, data_of, is_on_screen, opened, weights_of

from dm_labs.reporting.page import attention_page
from dm_labs.tasks.plotting import attention_maps
from dm_labs.tokenization.published import PublishedTokens


@pytest.mark.parametrize("lab", LABS)
def test_the_page_holds_the_models_weights_and_the_text_as_data_only(lab, tmp_path):
    task = untrained(lab, layers=2)[0]
    (path,) = task.plot(HOSTILE, tmp_path / "a.html", layer=2)
    data = data_of(path)
    assert data["text"] == HOSTILE and not re.search("<img|https?:", path.read_text(encoding="utf-8"))
    stacks = data["passes"][0]["stacks"]
    assert len(stacks) == (3 if lab == "translate" else 1)
    for stack, (weights, queries, keys) in zip(stacks, attention_maps(task, HOSTILE).values()):
        assert torch.allclose(weights_of(stack), weights[1:], atol=1e-5)
        assert [stack["layers"], stack["queries"], stack["keys"]] == [[2], queries, keys]


def test_tokens_that_share_a_characters_bytes_all_name_it():
    tokenizers = pytest.importorskip("tokenizers")
    level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    cat, dog = (level.pre_tokenize_str(text)[0][0] for text in "猫狗")
    vocab = {token: number for number, token in enumerate([*level.alphabet(), cat[2] + dog[0]])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [(cat[2], dog[0])]))
    tokenizer.pre_tokenizer, tokenizer.decoder = level, tokenizers.decoders.ByteLevel()
    tokens = PublishedTokens(PublishedTokens.describe(tokenizer, len(vocab), {}))
    assert tokens.split("a猫 é") == ["a", "猫…", "…猫…", "…猫", " ", "é…", "…é"]
    assert tokens.split("猫狗") == ["猫…", "…猫…", "…猫狗…", "…狗…", "…狗"]


@pytest.mark.slow
def test_the_pointer_the_keyboard_and_back_show_the_chosen_weights(tmp_path):
    task = untrained("translate", layers=2)[0]
    (path,), weights = task.plot(HOSTILE, tmp_path / "a.html"), attention_maps(task, HOSTILE)["encoder.self_attn"][0]
    with opened(path) as tab:

        def shows(query):
            return cells(tab, "#keys td") == pytest.approx(weights[1, 1, query].tolist(), abs=6e-4)

        tab.select_option("#stack", label="encoder self-attention")
        tab.select_option("#layer", label="2")
        assert cells(tab, "#keys td")[1:3] == pytest.approx(weights[1, :, 0, 0].tolist(), abs=0.006)  # after the mean
        tab.select_option("#head", label="2")
        tab.focus("#head")
        for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
            tab.keyboard.press(key)
        tab.hover("#query-4")
        assert shows(2)
        for clicked, pointed, expected in [(3, 1, 3), (2, 1, 2), (2, 1, 1)]:  # hold one, hold another, let it go
            tab.click(f"#query-{clicked}")
            tab.hover(f"#query-{pointed}")
            assert shows(expected)
        tab.mouse.move(0, 0)
        tab.goto("about:blank")
        tab.go_back()
        assert shows(1) and [tab.input_value(menu) for menu in ("#stack", "#layer", "#head")] == ["0", "1", "1"]
        assert tab.text_content("#text") == HOSTILE and tab.title() == "Attention"


@pytest.mark.slow
def test_on_a_phone_a_long_prompt_opens_at_its_end_with_weights_and_headings_in_sight(tmp_path):
    tokens = [f"a long token {number}" for number in range(90)]
    maps = {"decoder.self_attn": (torch.rand(1, 12, 90, 90).softmax(-1), tokens, tokens)}
    (tmp_path / "a.html").write_text(attention_page(maps, [0], list(range(12)), "", "hello"), encoding="utf-8")
    with opened(tmp_path / "a.html", viewport={"width": 390, "height": 844}, color_scheme="dark") as tab:
        view = tab.locator("#view").bounding_box()
        for selector in ("#queries [aria-pressed=true]", "#keys tr:last-child td >> nth=0", "#keys th >> nth=1"):
            box = tab.locator(selector).bounding_box()
            assert view["y"] <= box["y"] < view["y"] + view["height"] and box["x"] + box["width"] < 390
        assert tab.text_content("#queries [aria-pressed=true]") == tokens[-1]
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 29)"


def saved_page(folder, weights, tokens):
    layers, heads = (list(range(size)) for size in weights.shape[:2])
    page = attention_page({"encoder.self_attn": (weights, tokens, tokens)}, layers, heads, "", "hello")
    (folder / "a.html").write_text(page, encoding="utf-8")
    return folder / "a.html"


@pytest.mark.slow
def test_a_bookmark_and_back_win_over_the_token_that_has_the_focus(tmp_path):
    path = saved_page(tmp_path, torch.rand(2, 2, 5, 5).softmax(-1), list("abcde"))
    with opened(path, "#query=4") as tab:

        def arrive(move, layer, token):
            move()
            tab.wait_for_function("layer => document.getElementById('layer').value === layer", arg=layer)
            assert tab.text_content("#queries [aria-pressed=true]") == tab.text_content(":focus") == token
            assert f"query={'abcde'.index(token)}" in tab.evaluate("location.hash")

        tab.click("#query-1")
        arrive(lambda: tab.goto(path.as_uri() + "#layer=1&query=3"), "1", "d")
        tab.click("#query-2")
        arrive(tab.go_back, "0", "b")
        arrive(tab.go_forward, "1", "c")


@pytest.mark.slow
def test_on_a_phone_a_tap_chooses_its_token_and_the_list_stays_still(tmp_path):
    tokens = ["a", "incomprehensibilities", "b", "counterrevolutionaries", "c", "electroencephalography"]
    with opened(saved_page(tmp_path, torch.eye(6)[None, None], tokens), **PHONE) as tab:
        boxes = [tab.locator(f"#query-{at}").bounding_box() for at in range(6)]
        for at in (1, 2, 5, 0, 3, 4):
            tab.touchscreen.tap(boxes[at]["x"] + boxes[at]["width"] / 2, boxes[at]["y"] + boxes[at]["height"] / 2)
            tab.wait_for_selector(f"#query-{at}[aria-pressed=true]", timeout=30_000)
            assert tab.locator(f"#query-{at}").bounding_box() == boxes[at]


@pytest.mark.slow
def test_on_a_phone_a_head_far_down_opens_in_sight(tmp_path):
    with opened(
        saved_page(tmp_path, torch.rand(12, 8, 30, 30).softmax(-1), ["a"] * 30), "#view=layers", **PHONE
    ) as tab:
        tab.locator("#layers button").last.tap()
        tab.wait_for_selector("#query-0")
        assert is_on_screen(tab, "#head") and is_on_screen(tab, "#query-0")


@pytest.mark.slow
def test_weights_that_are_no_numbers_are_shown_as_what_they_are(tmp_path):
    weights = torch.tensor([[0.25, 0.75, 0], [0, torch.nan, 0], [0, 0, torch.inf]])[None, None]
    with opened(saved_page(tmp_path, weights, list("abc"))) as tab:
        for query, shown, said in [
            (0, "0.250 0.750 0.000", "0.75"),
            (1, "0.000 NaN 0.000", "NaN"),
            (2, "0.000 0.000 ∞", "∞"),
        ]:
            tab.click(f"#query-{query}")
            assert tab.locator("#keys td").all_text_contents() == shown.split() and said in tab.text_content("#status")
