"""Write an imported model as an ordinary Hugging Face folder."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dm_labs.pretrained.card import LAST_LINES, model_card
from dm_labs.pretrained.configs import configs
from dm_labs.pretrained.families import FAMILIES
from dm_labs.pretrained.family import Family
from dm_labs.reporting.outputs import BOM, CHECKSUMS, add_checksum, is_listed
from dm_labs.system.atomic import replacing
from dm_labs.system.console import say
from dm_labs.system.errors import LabError, extra
from dm_labs.system.folders import LOCK_FILE, claimed
from dm_labs.system.staging import STAGING, replacing_together

CARD, SPARE_CARD = "README.md", "README.new.md"
# If the model that --overwrite replaces left one of these, it would be read as a part of the new model.
STALE = ("chat_template.jinja", "generation_config.json", "special_tokens_map.json", "added_tokens.json", SPARE_CARD)
NOT_IN_CONFIG = ("dropout", "family", "segments", "fills_masks", "tied", "kv_heads")  # the weights show the last four


def export_model(task: Any, out: Path, overwrite: bool = False) -> Path:
    family = family_for(task)
    with claimed(out):
        if not overwrite and any(path.name not in (LOCK_FILE, CHECKSUMS, STAGING) for path in out.iterdir()):
            raise LabError(f"{out} is not empty. Give another --out, or --overwrite to replace the model in it")
        weights = family.named_as_theirs({name: weight.cpu() for name, weight in task.model.state_dict().items()})
        notes = notes_in(out / CARD)
        card = SPARE_CARD if notes is None else CARD
        texts = {card: model_card(task, family), **configs(task, family)}
        files = {name: as_bytes(content) for name, content in texts.items()}
        files["model.safetensors"] = extra("safetensors.torch").save(weights, {"format": "pt"})

        def is_disposable(path: Path) -> bool:
            if path.name == CARD:
                return notes_in(path) == notes  # the new card has them, unless they were changed meanwhile
            data = path.read_bytes()
            return data == files.get(path.name) or is_listed(path, data)

        with replacing_together(out, STALE, is_disposable) as staging:
            for name, data in files.items():
                with replacing(staging / name) as file:
                    file.write(data + notes if name == CARD and notes else data)
        for name, data in files.items():
            add_checksum(out / name, data)
        if card == SPARE_CARD:
            add_checksum(out / CARD, files[card])  # for when the user renames it
            say(f"{out / CARD} may hold your own changes, so it stays. Move them to the end of {card}, and rename that")
    say(f"saved as a {family.config['architectures'][0]}. {out / card} shows how to use it")
    return out


def as_bytes(content: Any) -> bytes:
    text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
    return text.encode("utf-8", "replace")


def notes_in(card: Path) -> bytes | None:
    """What the user added below our part of a card. None if the part above is not as an export wrote it."""
    if not card.exists():
        return b""
    data = card.read_bytes().replace(b"\r\n", b"\n").replace(BOM.encode(), b"")  # an editor's doing, on Windows
    ours, last_lines, notes = data.partition(LAST_LINES.encode())
    return notes if is_listed(card, ours + last_lines) else None


def family_for(task: Any) -> Family:
    """The model's family, if its config can describe the model: importing that config must give the same settings."""
    s = task.settings
    if not s.imported:
        raise LabError(
            "this model is of the course's own design, and `transformers` has no class for it. Only a model that came "
            "from `import` can be exported. To show this one to others, use `demo`"
        )
    ours = {name: value for name, value in asdict(s).items() if name not in NOT_IN_CONFIG}
    if not (task.lab == "classify" and task.labels):
        del ours["pooling"]
    elif s.pooling == "cls":
        ours["head_activation"] = s.head_activation or "tanh"  # see `Bert.reverted`
    else:
        raise LabError(
            f"its head, a linear layer after {s.pooling} pooling, is the course's own, and `transformers` has no class "
            "for it. Tune the imported model again with --pooling cls, which is the default"
        )
    if s.family not in FAMILIES:
        raise LabError("`transformers` has no class for this model's design, so it cannot be exported")
    kind = FAMILIES[s.family]
    family = kind("the model", kind.config_of(task))
    theirs = family.settings()
    different = [f"{name}={value}" for name, value in ours.items() if getattr(theirs, name) != value]
    if different:
        raise LabError(f"a {s.family} model of `transformers` cannot have {', '.join(different)}")
    return family
