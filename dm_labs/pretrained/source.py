"""A Hugging Face model's files, in a folder or on the hub. Only data is read: never code, and never a pickle."""

from __future__ import annotations

import importlib
import json
import re
from pathlib import Path
from typing import Any

import torch

from dm_labs.errors import LabError, missing_extra


def extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LabError(missing_extra(module.split(".")[0], "pretrained")) from None


class Source:
    def __init__(self, name: str) -> None:
        self.name, self.folder = name, Path(name).expanduser()
        if not self.folder.is_dir() and (self.folder.exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)):
            raise LabError(f"{name} is neither a folder nor a hub name such as distilbert/distilgpt2")

    def find(self, file: str) -> str | None:
        """The file's path, downloaded if need be; None if the model has no such file."""
        if self.folder.is_dir():
            return str(self.folder / file) if (self.folder / file).is_file() else None
        hub = extra("huggingface_hub")
        try:
            return hub.hf_hub_download(self.name, file)
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
            if file != "config.json" and (
                status == 404 or getattr(getattr(error, "response", None), "status_code", 0) == 404
            ):
                return None
            if status in (401, 403, 404):
                raise LabError(f"{self.name} is not a folder here, and the hub has no such public model") from error
            if file != "config.json" and hub.try_to_load_from_cache(self.name, file) is not None:
                return None  # offline, but known not to exist
            raise LabError(
                f"cannot download {file} of {self.name} ({type(error).__name__}). "
                "Check the network, or set HF_ENDPOINT to a mirror, or give a local folder"
            ) from error

    def json(self, file: str) -> dict[str, Any]:
        """The file's content; empty if there is no such file."""
        path = self.find(file)
        try:
            return dict(json.loads(Path(path).read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise LabError(f"{path} is not a valid JSON object: {error}") from error

    def weights(self) -> dict[str, torch.Tensor]:
        paths = [self.find("model.safetensors")]
        if not paths[0]:
            shards = set(self.json("model.safetensors.index.json").get("weight_map", {}).values())
            paths = [self.find(Path(shard).name) for shard in sorted(shards)]
        if not paths or not all(paths):
            raise LabError(
                f"{self.name} has no model.safetensors, or only part of it. A .bin file can run code: it is not read"
            )
        load, weights = extra("safetensors.torch").load_file, {}
        for path in paths:
            try:
                weights.update(load(path))
            except extra("safetensors").SafetensorError as error:
                raise LabError(f"{path} is cut or damaged; download it again") from error
        return weights

    def tokenizer(self, byte_level: bool) -> Any:
        """A `tokenizers.Tokenizer`, from tokenizer.json or from the older vocabulary files."""
        older = ["vocab.json", "merges.txt"] if byte_level else ["vocab.txt"]
        library, whole = extra("tokenizers"), self.find("tokenizer.json")
        parts = [] if whole else [self.find(file) for file in older]
        if not all(parts):
            raise LabError(f"{self.name} has neither tokenizer.json nor {' and '.join(older)}")
        config = {} if whole or byte_level else self.json("tokenizer_config.json")
        try:
            if whole:
                tokenizer = library.Tokenizer.from_file(whole)
            elif byte_level:
                tokenizer = library.ByteLevelBPETokenizer(*parts)
                if tokenizer.token_to_id("<|endoftext|>") is not None:
                    tokenizer.add_special_tokens(["<|endoftext|>"])
            else:
                tokenizer = library.BertWordPieceTokenizer(
                    *parts,
                    lowercase=config.get("do_lower_case", True),
                    strip_accents=config.get("strip_accents"),
                    handle_chinese_chars=config.get("tokenize_chinese_chars", True),
                )
        except Exception as error:  # tokenizers raises plain Exceptions
            raise LabError(f"the tokenizer of {self.name} cannot be read: {error}") from error
        tokenizer.no_truncation()  # the labs pad and shorten, and say so
        tokenizer.no_padding()
        return tokenizer
