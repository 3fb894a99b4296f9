"""A Hugging Face model's files, in a folder or on the hub. Only data is read: never code, and never a pickle."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import torch

from dm_labs.system.errors import LabError, extra
from dm_labs.system.folders import user_path


class ModelSource:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = user_path(name)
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
            if isinstance(error, extra("huggingface_hub.utils").GatedRepoError):
                raise LabError(
                    f"{self.name} is gated. Accept its licence on its page at huggingface.co, "
                    "and set the variable HF_TOKEN to your access token"
                ) from error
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
                "Check the network, give a local folder, or set HF_ENDPOINT to a mirror and HF_HUB_DISABLE_XET to 1"
            ) from error

    def text(self, file: str) -> str:
        path = self.find(file)
        return Path(path).read_text(encoding="utf-8-sig", errors="replace") if path else ""

    def json(self, file: str) -> dict[str, Any]:
        """The file's content; empty if there is no such file."""
        path = self.find(file)
        try:
            return dict(json.loads(Path(path).read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise LabError(f"{path} is not a valid JSON object: {error}") from error

    def licence(self) -> dict[str, Any]:
        """What the header of the model's card says of it. Empty if it says nothing, or cannot be had."""
        yaml = extra("yaml")
        try:
            found = re.match(r"\s*---[ \t]*\n(.*?)\n---", self.text("README.md"), re.DOTALL)
            header = yaml.load(found[1], yaml.BaseLoader) if found else None  # only strings, lists and dicts
        except (LabError, yaml.YAMLError):  # a mirror may lack the card, and the model works without it
            return {}
        if not isinstance(header, dict) or header.get("license") in (None, "", "null", []):
            return {}
        licence = {key: header[key] for key in ("license", "license_name") if header.get(key)}
        link = str(header.get("license_link", ""))
        if "://" in link:
            licence["license_link"] = link
        elif link and not self.folder.is_dir():  # a file beside the card, which an export will not have
            licence["license_link"] = f"https://huggingface.co/{self.name}/blob/main/{link}"
        return licence

    def weights(self) -> dict[str, torch.Tensor]:
        paths = [self.find("model.safetensors")]
        if not paths[0]:
            shards = set(self.json("model.safetensors.index.json").get("weight_map", {}).values())
            paths = [self.find(Path(shard).name) for shard in sorted(shards)]
        if not paths:
            raise LabError(
                f"{self.name} has no model.safetensors, and a .bin file is not read, as it can run code. If you trust "
                f"it, install transformers, run this, and import the folder `converted`:\n{self.conversion_command()}"
            )
        if not all(paths):
            raise LabError(f"{self.name} has only some parts of its model.safetensors; download it again")
        load = extra("safetensors.torch").load_file
        weights = {}
        for path in paths:
            try:
                weights.update(load(path))
            except extra("safetensors").SafetensorError as error:
                raise LabError(f"{path} is cut or damaged; download it again") from error
        return weights

    def conversion_command(self) -> str:
        """A command that saves the model again, as safetensors."""
        named = self.json("config.json").get("architectures") or []
        model_class = next((name for name in map(str, named) if name.isidentifier()), "AutoModel")
        name = self.folder.as_posix() if self.folder.is_dir() else self.name
        steps = [
            f"t.{kind}.from_pretrained({name!r}).save_pretrained('converted')"
            for kind in (model_class, "AutoTokenizer")
        ]
        return f'python -c "import transformers as t; {"; ".join(steps)}"'
