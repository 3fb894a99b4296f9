"""Train a narrow model of lesson 9 on project 1's toy translation, and write docs/walkthrough.html.

python -m docs.walkthrough.make
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, NamedTuple

import torch
import torch.nn.functional as F

from dm02_encoder_element import LayerNorm, padding_mask, subsequent_mask
from dm03_encoder_sublayer import SublayerConnection
from dm09_transformer import EncoderDecoder, make_model
from dm_labs.homework.shapes.listing import trace_call
from dm_labs.homework.tracing.paging import PassData
from dm_labs.recording.lines import Call, Step, Value
from dm_labs.reporting.page import packed, web_page
from dm_projects.p1_text import Vocabulary, make_loader, tokenize, toy_pairs
from dm_projects.p2_translate import SMOOTHING, encode, teacher_forcing, train
from docs.walkthrough.stops import BOXES, STOPS, TITLE, Stop

PAGE = Path(__file__).resolve().parents[1] / "walkthrough.html"
SENTENCE, TRANSLATION = "The black cat sees a duck.", "Le chat noir voit un canard."
SIZES: dict[str, Any] = dict(N=2, d_model=8, d_ff=16, head=2, dropout=0.0)
EPOCHS = 25
FIRST_QUERY = 3  # "cat"
LINKED_PASS = 2  # links to the decoder's lessons open on the third word, where there is something to mask


class Translator(NamedTuple):
    model: EncoderDecoder
    source_vocab: Vocabulary
    target_vocab: Vocabulary


def trained(epochs: int = EPOCHS) -> Translator:
    """It never sees the sentence that the page shows."""
    torch.manual_seed(0)
    pairs = [pair for pair in toy_pairs() if " day " not in pair[0] and pair[0] != SENTENCE]
    source_vocab, target_vocab = (Vocabulary(list(map(tokenize, texts))) for texts in zip(*pairs))
    examples = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in pairs]
    model = make_model(len(source_vocab), len(target_vocab), **SIZES)
    batches = make_loader(examples[100:], 64, shuffle=True), make_loader(examples[:100], 100)
    train(model, teacher_forcing, *batches, epochs, learning_rate=0.01, smoothing=SMOOTHING)
    return Translator(model, source_vocab, target_vocab)


def calls_in(steps: list[Step]) -> Iterator[Call]:
    for call in (call for step in steps for call in step.calls):
        yield from [call] if call.module is not None else []
        yield from calls_in(call.steps)


def table(name: Any, numbers: torch.Tensor, axes: list[str], rows: list[str], **more: Any) -> dict[str, Any]:
    sizes = {"shape": numbers.shape, "columns": numbers.size(-1)}
    return {"name": name, "axes": axes, "rows": rows, "numbers": packed(numbers), **sizes, **more}


def first_step(box: str) -> int:
    """A box that holds others opens at the first of them. Any other needs a step of its own."""
    inside = [name for name, (parent, *_) in BOXES.items() if parent == box]
    return first_step(inside[0]) if inside else [stop.box for stop in STOPS].index(box)


class Pass:
    """The model's work for one word of the translation."""

    def __init__(self, translator: Translator, target: list[int]) -> None:
        self.model, source_vocab, self.vocab = translator
        self.source = torch.tensor([encode(SENTENCE, source_vocab)])
        inputs = (self.source, torch.tensor([target]), padding_mask(self.source), subsequent_mask(len(target)))
        self.tokens = [[source_vocab.tokens[n] for n in self.source[0]], [self.vocab.tokens[n] for n in target]]
        record, error = trace_call(self.model, inputs, {})
        if error:
            raise error
        self.calls = {call.name: call for call in calls_in(record.roots)}
        self.page = PassData(record, self.tokens)
        self.stacks = self.page.stacks()
        self.probabilities = self.calls["generator"].values[0].corners[0][-1].exp()
        self.choice = int(self.probabilities.argmax())

    def data(self) -> dict[str, Any]:
        blocks = []
        for name, (parent, kind, english, chinese) in BOXES.items():
            place = None if parent is None else list(BOXES).index(parent)
            blocks.append(
                {"title": {"en": english, "zh": chinese}, "parent": place, "kind": kind, "step": first_step(name)}
            )
        steps = [self.step(stop) for stop in STOPS]
        return {"word": self.vocab.tokens[self.choice], "blocks": blocks, "steps": steps, "stacks": self.stacks}

    def step(self, stop: Stop) -> dict[str, Any]:
        call = self.calls[stop.module]
        lines = [next(one for one in call.steps if one.statement.code.startswith(start)) for start in stop.lines]
        step: dict[str, Any] = {
            "lesson": stop.lesson,
            "block": list(BOXES).index(stop.box),
            "title": {"en": stop.english[0], "zh": stop.chinese[0]},
            "text": {"en": stop.english[1], "zh": stop.chinese[1]},
            "formula": stop.formula,
            "code": "\n".join(line.statement.code for line in lines),
            "place": f"{Path(call.file).name}, {call.title}",
            "tensors": [self.tensor(line, name) for line, name in zip(lines, stop.lines.values()) if name],
        }
        if stop.extra == "ids":
            step["tensors"] = [table("source_x", self.source, ["batch", "length"], ["id"], headings=self.tokens[0])]
        elif stop.extra == "positions":
            added = self.model.get_buffer("source_embed.1.pe")[0, : self.source.size(1)]
            step["tensors"].insert(0, table("PE", added, ["length", "d_model"], list(map(str, range(len(added))))))
        elif stop.extra == "norm":
            inside = [call, *calls_in(lines)]
            step["tensors"] = self.add_and_norm(next(x for x in inside if isinstance(x.module, SublayerConnection)))
        elif stop.extra == "attention":
            step["attention"] = self.page.layers[call.attentions[0]]
        elif stop.extra == "bars":
            shares, ids = self.probabilities.topk(8)
            step["bars"] = [(self.vocab.tokens[number], round(float(share), 6)) for number, share in zip(ids, shares)]
        elif stop.extra == "written":
            words = [*self.tokens[1], self.vocab.tokens[self.choice]]
            written = torch.tensor([self.vocab.encode(words)])
            step["tensors"] = [table("target_y", written, ["batch", "length"], ["id"], headings=words)]
        return step

    def tensor(self, line: Step, name: str) -> dict[str, Any]:
        """Sizes this small are often equal by chance, so the axes are named here."""
        value = line.values[0]
        width = "d_model" if value.shape[-1] == SIZES["d_model"] else "d_ff"
        axes = ["batch", "length", width] if len(value.shape) == 3 else ["batch", "head", "length", "d_k"]
        return {**table(name, value.corners[0], axes, self.rows(value)), "shape": value.shape}

    def rows(self, value: Value) -> list[str]:
        return self.page.labels.of(value.input, value.shape[-2])

    def add_and_norm(self, sublayer: Call) -> list[dict[str, Any]]:
        """The lessons do this in one line. Its parts are what the dropout and the norm were given."""
        dropout, norm = (self.calls[f"{sublayer.name}.{part}"] for part in ("dropout", "norm"))
        assert isinstance(norm.module, LayerNorm) and norm.given is not None
        result = sublayer.values[0]
        x = "y" if sublayer.name.startswith("decoder") else "x"

        def by_token(name: Any, numbers: Any) -> dict[str, Any]:
            return table(name, numbers, ["batch", "length", "d_model"], self.rows(result))

        normalised = F.layer_norm(norm.given, [SIZES["d_model"]], eps=norm.module.eps)
        learnt = torch.stack([norm.module.weight, norm.module.bias])
        return [
            by_token(x, sublayer.given),
            by_token(f"Sublayer({x})", dropout.given),
            by_token({"en": "their sum", "zh": "两者的和"}, norm.given),
            by_token({"en": "normalised", "zh": "归一化之后"}, normalised),
            table({"en": "scale γ and shift β", "zh": "缩放 γ 和平移 β"}, learnt, [], ["γ", "β"]),
            by_token({"en": "γ · normalised + β", "zh": "缩放和平移之后"}, result.corners[0][None]),
        ]


def walkthrough(translator: Translator, most_words: int = 12) -> dict[str, Any]:
    passes: list[dict[str, Any]] = []
    target = [Vocabulary.START]
    while target[-1] != Vocabulary.END and len(passes) < most_words:
        one = Pass(translator, target)
        passes.append(one.data())
        target.append(one.choice)
    again = first_step("decoder")
    anchors = {}
    for step, stop in reversed(list(enumerate(STOPS))):
        anchors[f"dm0{stop.lesson}"] = {"step": step, "pass": LINKED_PASS if step >= again else 0}
    about = {"text": TITLE, "subtitle": f"{SENTENCE} → {TRANSLATION}", "query": FIRST_QUERY}
    return {**about, "again": again, "anchors": anchors, "passes": passes}


if __name__ == "__main__":
    data = walkthrough(trained())
    words = [one["word"] for one in data["passes"]]
    if words != [*tokenize(TRANSLATION), "<end>"]:
        raise SystemExit(f"the model wrote {' '.join(words)}: raise EPOCHS")
    PAGE.write_bytes(web_page(data, TITLE["en"]).encode())
    print(f"wrote {PAGE}")
