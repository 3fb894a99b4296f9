"""What `demo` shows: a form or a conversation, and under it all that `run` would say. Gradio makes the page."""

from __future__ import annotations

import html
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Iterator

from dm_labs.system.console import collected, say
from dm_labs.system.errors import LabError
from dm_labs.tasks.examples import example_for
from dm_labs.tokenization.words import places_of

MOST_CHARACTERS = 20_000
MOST_LABELS = 10  # that get a bar
TITLES = {"translate": "Translate a text", "generate": "Continue a text", "chat": "Chat with the model"}
STYLE = """
.as-typed { white-space: pre-wrap; overflow-wrap: anywhere; tab-size: 4 }
.notes { border-left: 4px solid var(--color-accent); padding: 4px 12px }
"""


def make_page(gradio: Any, task: Any) -> Any:
    with gradio.Blocks(title=title(task), analytics_enabled=False) as app:
        gradio.Markdown(f"## {title(task)}")
        (add_conversation if hasattr(task, "conversation") else add_form)(gradio, task)
    return app


def title(task: Any) -> str:
    if task.lab == "tag":
        return "Find the entities in a text" if task.scheme else "Tag each word of a text"
    if task.settings.fills_masks:
        return "Fill in a masked word"
    if task.lab == "classify":
        return "Classify a pair of texts" if task.takes_pairs else "Classify a text"
    return TITLES.get(task.lab, "Try the model")


@contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """What the lab says in this block, and a mistake that ends it, go to one visitor's notes."""
    with collected(notes):
        try:
            yield
        except LabError as error:
            say(str(error))


def as_html(notes: list[str]) -> str:
    lines = "\n".join(note.strip() for note in notes)
    return f'<div class="notes as-typed" role="status">{html.escape(lines)}</div>' if notes else ""


def check_typed(*texts: str) -> None:
    if not all(text and text.strip() for text in texts):
        raise LabError("Type some text first." if len(texts) == 1 else "Type both texts first.")
    if (length := sum(map(len, texts))) > MOST_CHARACTERS:
        raise LabError(f"That is {length:,} characters, and the limit is {MOST_CHARACTERS:,}.")


def add_example(gradio: Any, task: Any, boxes: list[Any]) -> None:
    texts = example_for(task)
    button = gradio.Button(f"Example: {texts[0]}", size="md")
    button.click(lambda: dict(zip(boxes, texts)), None, boxes, api_visibility="private", show_progress="hidden")


def add_form(gradio: Any, task: Any) -> None:
    names = ["First text", "Second text"] if task.takes_pairs else ["Text"]
    boxes = [gradio.Textbox(label=name, max_lines=12) for name in names]
    add_example(gradio, task, boxes)
    button = gradio.Button("Run", variant="primary")
    notes = gradio.HTML(padding=False)
    if task.lab == "tag":
        outputs = [gradio.HighlightedText(label="Tags", combine_adjacent=False)]
    else:
        name = "Every label with 50% or more" if getattr(task, "several_labels", False) else "Answer"
        outputs = [gradio.Textbox(label=name, max_lines=30, interactive=False)]
    if task.settings.fills_masks:
        outputs.append(gradio.Textbox(label="Each mask's likeliest words", max_lines=30, interactive=False))
    elif task.lab == "classify":
        outputs.append(gradio.Label(label="Probabilities", num_top_classes=MOST_LABELS, show_heading=False))

    def respond(*texts: str) -> list[Any]:
        said: list[str] = []
        values = [None] * len(outputs)  # an earlier text's answer must not stay beside a mistake
        with noting(said):
            check_typed(*texts)
            (found,) = task.predict([texts if task.takes_pairs else texts[0]])
            values = shown(task, texts[0], found)
        return [*values, as_html(said)]

    triggers = [button.click, *(box.submit for box in boxes)]
    gradio.on(triggers, respond, boxes, [*outputs, notes], show_progress_on=outputs)


def shown(task: Any, text: str, found: dict[str, Any]) -> list[Any]:
    """A value for each of the form's outputs."""
    if task.lab == "tag":
        return [marked(text, found)]
    if "masks" in found:
        return [found["text"], "\n".join(task.as_line(found).split("\t")[-len(found["masks"]) :])]
    if "labels" in found:
        return [", ".join(found["labels"]) or "(none)", found["probabilities"]]
    return [found["label"], found["probabilities"]] if "label" in found else [task.as_line(found)]


def marked(text: str, found: dict[str, Any]) -> list[tuple[str, str | None]]:
    """The whole text in pieces, each with its entity's type or its tag."""
    spans = [(one["start"], one["end"], one["type"]) for one in found.get("entities", [])]
    spans = spans if "entities" in found else [(n, n + 1, tag) for n, tag in enumerate(found["tags"])]
    places = places_of(text, found["tokens"])
    pieces: list[tuple[str, str | None]] = []
    done = 0
    for first, after, label in spans:
        start, end = places[first][0], places[after - 1][1]
        pieces += [(text[done:start], None), (text[start:end], label)]
        done = end
    return [piece for piece in [*pieces, (text[done:], None)] if piece[0]]


def bubble(role: str, text: str) -> dict[str, str]:
    """Gradio reads a message as HTML, after taking the indentation from its lines. So it gets one line."""
    line = html.escape(text).replace("\n", "&#10;").replace("\t", "&#9;")
    return {"role": role, "content": f'<div class="as-typed">{line}</div>'}


@dataclass
class Visitor:
    """The page keeps every turn, even those that the model has had to forget."""

    conversation: Any = None
    bubbles: list[dict[str, str]] = field(default_factory=list)


def add_conversation(gradio: Any, task: Any) -> None:
    chat = gradio.Chatbot(label="Conversation", render_markdown=False, latex_delimiters=[], buttons=[], height="55vh")
    notes = gradio.HTML(padding=False)
    box = gradio.Textbox(label="Message", submit_btn=True, max_lines=8)
    add_example(gradio, task, [box])
    state = gradio.State(Visitor())  # each visitor gets a copy

    def respond(text: str, visitor: Visitor) -> Iterator[dict[Any, Any]]:
        said: list[str] = []
        with noting(said):
            check_typed(text)
        if said:
            yield {notes: as_html(said)}
            return
        conversation = visitor.conversation = visitor.conversation or task.conversation()
        bubbles = visitor.bubbles
        bubbles.append(bubble("user", text))
        yield {box: "", chat: bubbles, notes: ""}
        bubbles.append(bubble("assistant", ""))
        reply = ""
        with closing(conversation.stream(text)) as pieces:
            while visitor.conversation is conversation:  # until Clear
                piece = None
                with noting(said):  # around each step, as Gradio may run the next in another thread
                    piece = next(pieces, None)
                reply += piece or ""
                bubbles[-1] = bubble("assistant", reply)
                yield {chat: visitor.bubbles, notes: as_html(said)}
                if piece is None:
                    break
        if visitor.conversation is not conversation:
            yield {chat: [], notes: ""}  # a piece may have been on its way

    def clear(visitor: Visitor) -> dict[Any, Any]:
        visitor.conversation = None
        visitor.bubbles = []
        return {chat: [], notes: ""}

    box.submit(respond, [box, state], [box, chat, notes], show_progress_on=chat)
    chat.clear(clear, state, [chat, notes], show_progress="hidden")
