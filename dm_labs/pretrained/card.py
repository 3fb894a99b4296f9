"""An exported model's README.md: where the model comes from, and code that gives the lab's answers."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from dm_labs.data.entities import parts
from dm_labs.pretrained.family import Family
from dm_labs.system.errors import extra
from dm_labs.tasks.filling import mask_example
from dm_labs.tokenization.scripts import MARKS, PLAIN_FORMS
from dm_labs.tokenization.tokens import TOKEN, VERSION

LAST_LINES = "## Notes\n\n<!-- Add your data and scores below this line. A later export keeps them. -->\n"


class Usage(NamedTuple):
    kind: str  # the task's name in `transformers`
    options: list[str]  # for `pipeline`
    call: str
    remark: str
    setup: str = ""  # a line before the call


def usage(task: Any, family: Family) -> Usage:
    reads = f"It reads {task.settings.max_length:,} tokens at a time."
    start = f"If a text has over {task.settings.max_length:,} tokens, it reads the start."
    if task.lab == "chat":
        call = 'pipe([{"role": "user", "content": "Hello"}], max_new_tokens=100)'
        return Usage("text-generation", ["pipeline_class=FittedChat"], call, reads)
    if task.lab == "generate":
        greedy = "It takes the likeliest token; for variety, add `do_sample=True, temperature=0.8, top_k=0`."
        call = 'pipe("The film was", max_new_tokens=40)'
        return Usage("text-generation", ["pipeline_class=SlidingWindow"], call, f"{reads} {greedy}")
    if task.lab == "tag":
        return Usage("token-classification", ["pipeline_class=WordTagger"], 'pipe("Ada lived in London.")', reads)
    if task.labels:
        # Given "", `transformers` would not read a pair at all.
        text = '{"text": first, "text_pair": second or " "}' if task.takes_pairs else '"The film was"'
        call = f"pipe({text}, top_k=None)"
        if task.several_labels:
            call = f'[one for one in {call} if one["score"] >= 0.5]'
        use = Usage("text-classification", ["truncation=True"], call, start)
        if task.takes_pairs:
            setup = 'first, second = "The film was long", "It was short"\n'
            return use._replace(remark=f"{reads} The longer text loses its end.", setup=setup)
        return use
    if task.settings.fills_masks:
        call = f'pipe("{mask_example(task.words)}")'
        return Usage("fill-mask", ['tokenizer_kwargs={"truncation": True}'], call, start)
    no_pooler = ['model_kwargs={"add_pooling_layer": False}'] if family.model_type == "bert" else []
    return Usage("feature-extraction", ["truncation=True", *no_pooler], 'pipe("The film was")', start)


def code(task: Any, use: Usage) -> str:
    arguments = ", ".join([f'"{use.kind}"', 'model="PATH/TO/THIS/FOLDER"', *use.options])
    lead = "from transformers import pipeline\n"
    if task.lab != "classify":
        source = (Path(__file__).with_name("pipelines") / f"{task.lab}.py").read_text(encoding="utf-8")
        without_docstring = source.split('"""', 2)[2].lstrip()
        lead = re.sub("from transformers import .*", r"\g<0>, pipeline", without_docstring) + "\n"
    return f"{lead}\npipe = pipeline({arguments})\n{use.setup}print({use.call})"


def tagging_rules(task: Any) -> dict[str, Any]:
    """The tables that pipelines/tag.py reads from config.json."""
    count = len(task.labels) + 1
    steps = task.scheme.steps if task.scheme else [[0] * count] * count
    return {
        "word_pattern": rf"\S[{MARKS}]*" if task.vocabulary["by_character"] else TOKEN[VERSION].pattern,
        "plain_forms": {chr(number): form for number, form in PLAIN_FORMS.items()},
        "normalizer": json.loads(task.features.tokenizer.to_str())["normalizer"],
        "roles": [parts(label) if task.scheme else ("S", label) for label in task.labels],
        "may_follow": ["".join("0" if cost else "1" for cost in row) for row in steps],
    }


def fenced(text: str, language: str = "") -> str:
    """No backticks in the text can end its block."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`*", text))))
    return f"{fence}{language}\n{text}\n{fence}"


def model_card(task: Any, family: Family) -> str:
    use = usage(task, family)
    base = task.vocabulary["published_as"]
    licence = task.vocabulary["licence"]
    header = {"library_name": "transformers", "pipeline_tag": use.kind, **licence}
    if base:
        header["base_model"] = base
    origin = f"`{base}`" if base else f"a published {family.model_type} model"
    tuned = ", fine-tuned with dm_labs" if "columns" in task.vocabulary else ""
    terms = "which the header names, still applies" if licence else "which is not recorded here, still applies"
    paragraphs = [
        f"---\n{extra('yaml').safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        f"# A {family.model_type} model for {use.kind}",
        f"It is {origin}{tuned}. That model's licence, {terms}. To run it, `pip install transformers`:",
        fenced(code(task, use), "python"),
        use.remark,
    ]
    if getattr(task, "labels", None):
        paragraphs += ["Its labels:", fenced(json.dumps(task.labels, ensure_ascii=False))]
    return "\n\n".join([*paragraphs, LAST_LINES])
