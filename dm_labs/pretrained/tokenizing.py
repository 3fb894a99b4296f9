"""Build a published model's tokenizer from its files, as `transformers` would; or refuse."""

from __future__ import annotations

import json
from typing import Any

from dm_labs.pretrained.source import ModelSource
from dm_labs.system.errors import LabError, extra

WORD_PIECE, BYTE_LEVEL = ("Bert", "DistilBert", "Electra"), ("GPT2",)
WHOLE = ("PreTrained", "TokenizersBackend", "XLMRoberta", "Roberta", "Llama", "Qwen2")  # tokenizer.json says all


def read_tokenizer(source: ModelSource, usual_class: str, models: tuple[str, ...]) -> Any:
    """A `tokenizers.Tokenizer`."""
    config = {**source.json("special_tokens_map.json"), **source.json("tokenizer_config.json")}
    name = config.get("tokenizer_class") or source.json("config.json").get("tokenizer_class") or usual_class
    kind = name.replace("TokenizerFast", "").replace("Tokenizer", "") if name not in WHOLE else name
    if kind not in (*WORD_PIECE, *BYTE_LEVEL, *WHOLE) or (kind in BYTE_LEVEL and config.get("add_bos_token")):
        raise LabError(f"{source.name} has a tokenizer that cannot be imported: {name}, as its config sets it up")
    older = ["vocab.txt"] if kind in WORD_PIECE else ["vocab.json", "merges.txt"]
    whole = source.find("tokenizer.json")
    parts = [] if whole else [source.find(file) for file in older]
    if not all(parts) or (kind in WHOLE and not whole):
        raise LabError(
            f"{source.name} has no tokenizer.json"
            + (". Saving it with `transformers` writes one" if kind in WHOLE else f", nor {' and '.join(older)}")
        )
    added = source.json("added_tokens.json")
    try:
        tokenizer = assembled(kind, whole, parts, config)
        misplaced = add_tokens(tokenizer, added, config)
    except LabError:
        raise
    except Exception as error:  # tokenizers raises plain Exceptions
        raise LabError(f"the tokenizer of {source.name} cannot be read: {error}") from error
    if misplaced:
        raise LabError(f"{source.name}: its tokenizer's files disagree on the id of {misplaced[0]!r}")
    model = json.loads(tokenizer.to_str())["model"]["type"]
    if model not in models:
        raise LabError(f"{source.name} has a {model} tokenizer; this kind of model needs {' or '.join(models)}")
    tokenizer.no_truncation()  # the labs pad and shorten, and say so
    tokenizer.no_padding()
    return tokenizer


def assembled(kind: str, whole: str | None, parts: list[Any], config: dict[str, Any]) -> Any:
    """Where tokenizer_config.json and tokenizer.json disagree, the config wins."""
    library = extra("tokenizers")
    if whole:
        tokenizer = library.Tokenizer.from_file(whole)
    else:
        older = library.BertWordPieceTokenizer if kind in WORD_PIECE else library.ByteLevelBPETokenizer
        tokenizer = library.Tokenizer.from_str(older(*parts).to_str())
    if kind in WORD_PIECE and isinstance(tokenizer.normalizer, library.normalizers.BertNormalizer):
        tokenizer.normalizer = library.normalizers.BertNormalizer(
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        )
    if kind in BYTE_LEVEL and isinstance(tokenizer.pre_tokenizer, library.pre_tokenizers.ByteLevel):
        tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(
            add_prefix_space=bool(config.get("add_prefix_space"))
        )
        if tokenizer.token_to_id("<|endoftext|>") is not None:
            tokenizer.add_special_tokens(["<|endoftext|>"])
    if kind == "Llama" and '"Prepend"' in json.dumps(json.loads(tokenizer.to_str())["normalizer"]):
        # Llama 2's older file also puts a space after each special token, which only a `legacy` config asks for.
        scheme = "never" if config.get("add_prefix_space") is False else "always" if config.get("legacy") else "first"
        tokenizer.normalizer = library.normalizers.Sequence([])
        tokenizer.pre_tokenizer = library.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    return tokenizer


def add_tokens(tokenizer: Any, added: dict[str, int], config: dict[str, Any]) -> list[str]:
    """Add those that are listed beside the vocabulary. Return any that did not get the id that is listed."""
    library = extra("tokenizers")
    named = [value for key, value in config.items() if key.endswith("_token") and isinstance(value, (str, dict))]
    named += [token for key in ("additional_special_tokens", "extra_special_tokens") for token in config.get(key) or []]
    special = [token["content"] if isinstance(token, dict) else token for token in named]
    entries: dict[int, dict[str, Any]] = {
        n: {"content": text, "special": text in special, "normalized": text not in special} for text, n in added.items()
    }
    entries.update({int(number): entry for number, entry in config.get("added_tokens_decoder", {}).items()})
    for _, entry in sorted(entries.items()):
        tokenizer.add_tokens([library.AddedToken(**entry)])
    listed = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    tokenizer.add_special_tokens([t for t in special if t not in listed and tokenizer.token_to_id(t) is not None])
    return [entry["content"] for number, entry in entries.items() if tokenizer.token_to_id(entry["content"]) != number]
