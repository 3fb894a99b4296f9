"""The files that stand beside an exported model's weights: its config, its tokenizer and its chat template."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from dm_labs.pretrained.card import tagging_rules
from dm_labs.pretrained.family import Family
from dm_labs.settings.options import RunOptions
from dm_labs.tokenization.published import PublishedTokens
from dm_labs.tokenization.scripts import folded
from dm_labs.tokenization.templates import MARK, Message, Template

# The release whose form of config.json we write. Without one, 4.57 takes any large tokenizer for Mistral's, and warns.
CONFIG_VERSION = "4.57.0"
LINE_BREAKS = {"type": "Replace", "pattern": {"Regex": r"<br\s*/?>"}, "content": " "}  # as `classify` reads them


def configs(task: Any, family: Family) -> dict[str, Any]:
    """Each file's content, by its name."""
    tokens = task.features if task.lab == "tag" else task.words if task.lab == "classify" else task.tokens
    files = {
        "config.json": {**family.config_of(task), "vocab_size": len(tokens), "transformers_version": CONFIG_VERSION},
        "tokenizer.json": json.loads(tokens.tokenizer.to_str()),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": task.settings.max_length,
            "model_input_names": ["input_ids", *["token_type_ids"] * (family.model_type == "bert"), "attention_mask"],
            "clean_up_tokenization_spaces": False,
        },
    }
    (add_for_encoder if task.lab in ("classify", "tag") else add_for_decoder)(files, task, tokens)
    return files


def add_for_encoder(files: dict[str, Any], task: Any, tokens: PublishedTokens) -> None:
    files["config.json"]["pad_token_id"] = tokens.pad_id
    pad_token = tokens.tokenizer.id_to_token(tokens.pad_id)
    files["tokenizer_config.json"].update(tokens.special_tokens(), pad_token=pad_token)
    if task.lab == "tag":
        files["config.json"]["dm_labs"].update(tagging_rules(task))
    steps = [LINE_BREAKS] if task.lab == "classify" else []
    if tokens.retries_unknown or task.lab == "tag":
        steps += foldings(tokens)
    if own := files["tokenizer.json"]["normalizer"]:
        steps.append(own)
    files["tokenizer.json"]["normalizer"] = {"type": "Sequence", "normalizers": steps}


def foldings(tokens: PublishedTokens) -> list[dict[str, Any]]:
    """A tuned model tries an unknown word in a plainer form. So its tokenizer replaces the letters that it lacks."""

    def is_known(text: str) -> bool:
        return tokens.unknown_id not in tokens.tokenizer.encode(text, add_special_tokens=False).ids

    alphabet = set("".join(tokens.tokenizer.get_vocab()))
    letters = defaultdict(list)  # by their plain form, as each step takes a pass over the text
    for letter in map(chr, range(0x20000)):
        form = folded(letter).lower()
        if form != letter and not is_known(letter) and (is_known(form) or alphabet.issuperset(form)):
            letters[form].append(letter)
    return [
        {"type": "Replace", "pattern": {"Regex": f"[{''.join(olds)}]"}, "content": form}
        for form, olds in letters.items()
    ]


def add_for_decoder(files: dict[str, Any], task: Any, tokens: PublishedTokens) -> None:
    named = {"eos_token": tokens.tokenizer.id_to_token(tokens.end_ids[0])} if tokens.end_ids else {}
    named.update(task.vocabulary.get("named_tokens", {}))
    files["tokenizer_config.json"].update(named)
    ends = list(dict.fromkeys([*tokens.end_ids, *([task.template.end_of_turn] if task.lab == "chat" else [])]))
    end = ends[0] if ends else None
    ids = {f"{name}_id": tokens.tokenizer.token_to_id(named.get(name, "")) for name in ("bos_token", "pad_token")}
    greedy: dict[str, Any] = {"do_sample": False}
    if task.lab == "chat":
        greedy["max_new_tokens"] = task.reply_tokens(RunOptions())
        files["chat_template.jinja"] = files["tokenizer_config.json"]["chat_template"] = chat_template(task)
    # The pipeline of transformers 4 samples whatever generation_config.json says, but it obeys this.
    for_pipeline = {"text-generation": {**greedy, "temperature": 1.0}}
    files["config.json"].update(ids, eos_token_id=end, task_specific_params=for_pipeline)
    files["generation_config.json"] = {
        **greedy,
        "bos_token_id": ids["bos_token_id"],
        "pad_token_id": end if ids["pad_token_id"] is None else ids["pad_token_id"],
        "eos_token_id": ends or None,
        "repetition_penalty": task.vocabulary.get("repetition_penalty") or 1.0,
    }


def chat_template(task: Any) -> str:
    """With what tuning settled: a system prompt, and answering without thinking."""
    source = task.template.source
    if task.vocabulary.get("answers_directly"):
        source = without_thinking(task.template)
    if (system := task.vocabulary.get("system")) is not None:
        message = f"{{'role': 'system', 'content': {json.dumps(system, ensure_ascii=False)}}}"
        add = f"{{%- set messages = [{message}] + messages %}}"
        source = f"{{%- if messages[0]['role'] != 'system' %}}{add}{{%- endif %}}\n{source}"
    return source


def without_thinking(template: Template) -> str:
    """A template whose prompt is this one's `lead`. Its own switch is used if that does the same."""
    switched = "{%- if enable_thinking is not defined %}{%- set enable_thinking = false %}{%- endif %}\n"
    switched += template.source
    asked = [Message("user", "Hello")]
    if Template(switched, template.names, template.tokens).render(asked) == template.lead(asked):
        return switched
    body = template.source[:-1] if template.source.endswith("\n") else template.source  # as Jinja reads a file
    lines = [
        "{%- set is_direct = add_generation_prompt and not enable_thinking %}",
        "{%- if is_direct %}",
        f"{{%- set messages = messages + [{{'role': 'assistant', 'content': '{MARK}'}}] %}}",
        "{%- set add_generation_prompt = false %}",
        "{%- endif %}",
        "{%- set whole %}",
        body + "{% endset %}",
        f"{{{{- whole.split('{MARK}')[:-1] | join('{MARK}') if is_direct else whole }}}}",
    ]
    return "\n".join(lines)
