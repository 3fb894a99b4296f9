"""The demo, in a real browser: the model's answers, on this computer only, with users' text as text."""

import contextlib
import os
import socket
import sys
import threading
import types

import pytest
from lab_helpers import ROOT, start, untrained
from pages import HOSTILE, opened

import dm_labs
from dm_labs.tasks import demo_page
from dm_labs.tasks.conversation import Conversation
from dm_labs.tasks.examples import example_for

pytestmark = pytest.mark.slow
TEXT = HOSTILE + " **bold** ![a](b)"
FIXTURES = ROOT / "tests/fixtures/6c461b7"


@contextlib.contextmanager
def served(task):
    pytest.importorskip("gradio")
    app = dm_labs.demo(task, wait=False)
    try:
        assert app.local_url.startswith("http://127.0.0.1:") and not (app.share_url or app.analytics_enabled)
        with opened(app.local_url) as tab:
            tab.set_default_timeout(90_000)
            tab.get_by_role("button", name="Example").wait_for()
            yield tab
            assert not tab.locator("img[src=x], img[src=b], strong:text('bold')").count() and tab.title() != "1"
    finally:
        app.close()


def send(tab, *texts):
    for box, text in zip(tab.get_by_role("textbox").all(), texts):
        box.fill(text)
    tab.get_by_role("textbox").first.press("Enter")


def wait_for_answer(tab, text):
    tab.wait_for_function(
        "text => [...document.querySelectorAll('textarea')].some(box => box.value === text)", arg=text
    )


def test_a_classifier_shows_its_label_and_refuses_a_long_text(monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    task = untrained("classify")[0]
    task.labels = [HOSTILE, "**bold**"]
    with served(task) as tab:
        tab.get_by_label("Text").fill(TEXT)
        tab.get_by_role("button", name="Run").click()
        (found,) = task.run(TEXT)
        wait_for_answer(tab, found["label"])
        tab.get_by_text(f"{found['confidence']:.0%}").first.wait_for()
        send(tab, "a" * (demo_page.MOST_CHARACTERS + 1))
        tab.get_by_text("the limit is 20,000").wait_for()
        assert tab.get_by_label("Answer").input_value() == ""
        with pytest.raises(dm_labs.LabError, match="another --port"), socket.create_server(("127.0.0.1", 0)) as taken:
            dm_labs.demo(task, port=taken.getsockname()[1], wait=False)


def test_a_translator_and_a_tagger():
    task = dm_labs.load(FIXTURES / "translate")
    with served(task) as tab:
        tab.get_by_label("Text").wait_for()
        send(tab, "The cat sees a dog.")
        wait_for_answer(tab, task.run("The cat sees a dog.")[0]["text"])
    task = untrained("tag")[0]
    with served(task) as tab:
        tab.get_by_label("Text").wait_for()
        send(tab, TEXT)
        tab.locator(".label").first.wait_for()
        assert tab.locator(".label").all_text_contents() == task.run(TEXT)[0]["tags"]


def test_a_pair_needs_both_texts_and_several_labels_say_their_threshold(tmp_path):
    rows = [f"lamp {n},vase {n},{'a' if n % 2 else 'a;b'}" for n in range(30)]
    (tmp_path / "rows.csv").write_text("\n".join(["sentence1,sentence2,labels", *rows]))
    task = dm_labs.train("classify", data=tmp_path / "rows.csv", multi_label=True, steps=2, out=tmp_path / "m")
    with served(task) as tab:
        tab.get_by_label("Every label with 50% or more").wait_for()
        send(tab, "lamp")
        tab.get_by_text("Type both texts first.").wait_for()
        send(tab, "lamp", "vase")
        wait_for_answer(tab, ", ".join(task.run(("lamp", "vase"))[0]["labels"]))


def test_entities_are_marked_and_the_rest_of_the_text_stays():
    found = {"tokens": ["Ada", "King", "ran", "."], "entities": [{"start": 0, "end": 2, "type": "PER"}]}
    assert demo_page.marked(" Ada  King ran.", found) == [(" ", None), ("Ada  King", "PER"), (" ran.", None)]


def test_a_conversation_remembers_its_turns():
    task = dm_labs.load(FIXTURES / "chat_tuned")
    conversation = task.conversation()
    with served(task) as tab:
        for text in ("<img src=x> **bold**", "Hi"):
            tab.get_by_label("Message", exact=True).fill(text)
            tab.get_by_label("Message", exact=True).press("Enter")
            expected = "".join(conversation.reply(text).split())
            last = "[...document.querySelectorAll('[data-testid=bot]')].pop()?.textContent.replace(/\\s/g, '')"
            tab.wait_for_function(f"text => {last} === text", arg=expected)
            assert tab.get_by_test_id("user").last.text_content().strip() == text


def test_the_page_names_its_task_and_its_example_gets_an_answer():
    task = untrained("classify")[0]
    (example,) = example_for(task)
    with served(task) as tab:
        assert tab.title() == tab.get_by_role("heading").first.text_content() == "Classify a text"
        tab.get_by_role("button", name="Example").click()
        wait_for_answer(tab, example)
        tab.get_by_role("button", name="Run").click()
        wait_for_answer(tab, task.run(example)[0]["label"])


@pytest.mark.parametrize("lab", ["translate", "classify", "tag", "generate"])
@pytest.mark.parametrize("words", ["кот видит собаку дома", "猫 看 见 狗"])
def test_the_example_is_in_the_language_that_the_model_learnt(lab, words):
    task, _, config = untrained(lab)
    example = (words.split(), ["A", "B", "A", "B"]) if lab == "tag" else (words, "a")
    task = task.new([example] * 4, task.settings, config)
    (text,) = example_for(task)
    assert text and set(text) <= set(words)


def test_each_visitor_sees_what_run_says_of_their_own_text(capsys):
    task = untrained("classify", max_length=8)[0]
    text = "<img src=x> qwerty zxcvb " * 5
    capsys.readouterr()
    task.run(text)
    said = [line.strip() for line in capsys.readouterr().err.splitlines()]
    assert len(said) == 2
    with served(task) as tab:
        other = tab.context.browser.new_page()
        other.goto(tab.url)
        send(tab, text)
        assert tab.locator(".notes").text_content().splitlines() == said
        other.get_by_label("Text").fill("the soup was good")
        other.get_by_label("Text").press("Enter")
        wait_for_answer(other, task.run("the soup was good")[0]["label"])
        assert not other.locator(".notes").count()
        send(tab, "the soup was good")
        tab.locator(".notes").wait_for(state="detached")


def test_every_mask_shows_its_likeliest_words(cli):
    from test_pretrained import imported, make

    make("BertForMaskedLM")
    task = imported(cli)
    text = "the [MASK] was [MASK]"
    _, first, second = cli("run", "ours", text)[1].rstrip("\n").split("\t")
    with served(task) as tab:
        send(tab, text)
        wait_for_answer(tab, f"{first}\n{second}")


def write(tab, text):
    tab.get_by_label("Message", exact=True).fill(text)
    tab.get_by_label("Message", exact=True).press("Enter")


def test_a_chat_keeps_indentation_and_stays_in_view_after_an_empty_message(monkeypatch):
    code = "def f():\n    if a < b:\n\n\t\treturn  '&lt;'"
    monkeypatch.setattr(Conversation, "stream", lambda self, text: (line for line in text.splitlines(keepends=True)))
    with served(dm_labs.load(FIXTURES / "chat_tuned")) as tab:
        write(tab, code)
        tab.get_by_test_id("bot").get_by_text("return").wait_for()
        assert [tab.get_by_test_id(role).inner_text().strip() for role in ("user", "bot")] == [code, code]
        write(tab, " ")
        tab.get_by_text("Type some text first.").wait_for()
        tab.get_by_test_id("bot").click()  # neither can be clicked while something covers it
        tab.get_by_label("Message", exact=True).click()


def test_a_chat_says_that_a_message_and_its_reply_were_cut(capsys):
    task = dm_labs.load(FIXTURES / "chat_tuned")
    text = "What is the soup like? " * 99
    task.conversation().reply(text)
    said = [line for line in capsys.readouterr().err.splitlines() if line]
    assert "middle is left out" in said[0] and "cut off" in said[1]
    with served(task) as tab:
        write(tab, text)
        tab.get_by_text("cut off").wait_for()
        assert tab.locator(".notes").text_content().splitlines() == said


def test_clear_stops_a_reply_and_starts_a_new_conversation(monkeypatch):
    stopped = threading.Event()
    asked = []

    def stream(self, text):
        asked.append(self)
        try:
            yield text
            while text == "forever" and not stopped.wait(0.05):
                yield " more"
        finally:
            stopped.set()

    monkeypatch.setattr(Conversation, "stream", stream)
    with served(dm_labs.load(FIXTURES / "chat_tuned")) as tab:
        write(tab, "forever")
        tab.get_by_test_id("bot").get_by_text("more").wait_for()
        tab.get_by_role("button", name="Clear").click()
        assert stopped.wait(90)
        tab.get_by_test_id("bot").wait_for(state="detached")
        write(tab, "again")
        tab.get_by_test_id("bot").get_by_text("again").wait_for()
        assert tab.get_by_test_id("user").count() == 1 and asked[0] is not asked[1]


def test_the_page_works_whatever_proxy_is_set():
    """In a process of its own, as Gradio reads the variables when it is imported."""
    pytest.importorskip("gradio")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"127.0.0.1:{closed.getsockname()[1]}"
        proxies = {"http_proxy": f"http://{proxy}", "https_proxy": f"socks5://{proxy}", "all_proxy": f"socks://{proxy}"}
        proxies["no_proxy"] = ""
        proxies.update({name.upper(): value for name, value in proxies.items()})
        process = start("-m", "dm_labs", "demo", FIXTURES / "translate", **proxies)
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            with opened(address) as tab:
                tab.get_by_label("Text").wait_for()
                send(tab, "The cat sees a dog.")
                wait_for_answer(tab, dm_labs.load(FIXTURES / "translate").run("The cat sees a dog.")[0]["text"])
        finally:
            process.kill()
            process.communicate()


@pytest.mark.parametrize("before", [None, "example.org"])
def test_the_users_proxy_settings_are_as_before_once_the_page_is_up(monkeypatch, before):
    pytest.importorskip("gradio")
    monkeypatch.delenv("no_proxy", raising=False)
    if before:
        monkeypatch.setenv("no_proxy", before)
    dm_labs.demo(untrained("classify")[0], wait=False).close()
    assert os.environ.get("no_proxy") == before


def test_kaggle_gets_an_answer_and_what_to_do_instead_of_a_page_that_cannot_load(cli, monkeypatch):
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")
    status, _, progress = cli("demo", FIXTURES / "translate")
    assert status == 2 and "dm_labs.demo(" in progress
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    monkeypatch.setitem(sys.modules, "gradio", None)
    task = dm_labs.load(FIXTURES / "translate")
    status, printed, progress = cli("demo", FIXTURES / "translate")
    (suggested,) = eval(progress.splitlines()[-1], {"model": task})
    assert status == 0 and printed == suggested["text"] + "\n" and "your own computer" in progress
    dm_labs.demo(task).close()


def test_a_gradio_that_is_too_old_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", types.SimpleNamespace(__version__="5.49.1"))
    status, _, progress = cli("demo", FIXTURES / "translate")
    assert status == 2 and '"gradio>=6,<7"' in progress
