"""Fetch a published model for projects 5 to 7. You do not need to read this."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

import torch
import torch.nn as nn

from dm02_encoder_element import LayerNorm


@contextmanager
def loading(name: str, expected: str) -> "Iterator[None]":
    """Turn any error while a published model loads into one line."""
    try:
        yield
    except ImportError as error:
        sys.exit(f'{error.name} is missing. In the course folder, run: python -m pip install ".[pretrained]"')
    except Exception as error:  # each of the libraries has errors of its own
        sys.exit(f"cannot load {name} ({' '.join(str(error).split())[:200]}): expected {expected}")


def fetch_model(name: str, **required: object) -> "tuple[Path, dict[str, Any], dict[str, torch.Tensor], Any]":
    """The folder, config, weights and tokenizer of a model, by its hub name or folder. Check its config first."""
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file
    from tokenizers import Tokenizer

    if not hasattr(Tokenizer, "encode"):
        sys.exit('this version of tokenizers is too new. Run: python -m pip install "tokenizers<1"')

    def fetch(*patterns: str) -> Path:
        return Path(name if Path(name).exists() else snapshot_download(name, allow_patterns=list(patterns)))

    config = json.loads((fetch("config.json") / "config.json").read_bytes())
    config.update(config.get("rope_parameters") or {})  # where newer files keep the rotary settings
    for key, value in required.items():
        if config.get(key, value) != value:
            raise ValueError(f"its {key} is {config[key]}, which this file does not build")
    folder = fetch("*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors")
    files = sorted(folder.glob("model-*.safetensors")) or [folder / "model.safetensors"]
    weights = {key: weight for file in files for key, weight in load_file(file).items()}
    return folder, config, weights, Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))


def read_chat_settings(folder: Path, config: "dict[str, Any]") -> "tuple[Callable | None, tuple[int, ...]]":
    """A published model's chat template, if it has one, and the tokens that end its answers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def read(name: str, missing: str) -> str:
        return (folder / name).read_text(encoding="utf-8") if (folder / name).exists() else missing

    ends = json.loads(read("generation_config.json", "{}")).get("eos_token_id", config["eos_token_id"])
    # A published template is a small Jinja program. It knows the special tokens by name, such as bos_token.
    settings = json.loads(read("tokenizer_config.json", "{}"))
    source = read("chat_template.jinja", settings.get("chat_template"))
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source or "")

    def template(question: str) -> str:
        special = {k: v["content"] if isinstance(v, dict) else v for k, v in settings.items() if k.endswith("_token")}
        return jinja.render(messages=[{"role": "user", "content": question}], add_generation_prompt=True, **special)

    return template if source else None, tuple(ends) if isinstance(ends, list) else (ends,)


BERT_SIZES = {  # project 7's name for a size, and the published config's
    "vocab_size": "vocab_size",
    "N": "num_hidden_layers",
    "d_model": "hidden_size",
    "d_ff": "intermediate_size",
    "head": "num_attention_heads",
    "max_length": "max_position_embeddings",
}
BERT_NAMES = {  # a part of a published name, and project 7's name for it; they are replaced in this order
    "gamma": "weight",
    "beta": "bias",
    "bert.embeddings.word_embeddings": "words",
    "bert.embeddings.position_embeddings": "positions",
    "bert.embeddings.token_type_embeddings": "segments",
    "bert.embeddings.LayerNorm": "norm",
    "bert.encoder.layer": "encoder.layers",
    "attention.self.query": "self_attn.q_proj",
    "attention.self.key": "self_attn.k_proj",
    "attention.self.value": "self_attn.v_proj",
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "sublayer.0.norm",
    "intermediate.dense": "feed_forward.linear1",
    "output.dense": "feed_forward.linear2",
    "output.LayerNorm": "sublayer.1.norm",
    "cls.predictions.transform.dense": "transform.0",
    "cls.predictions.transform.LayerNorm": "transform.2",
    "cls.predictions.bias": "word_bias",
    "bert.pooler.dense": "next_sentence.0",
    "cls.seq_relationship": "next_sentence.2",
}


def load_bert_weights(bert: nn.Module, weights: "dict[str, torch.Tensor]", config: "dict[str, Any]") -> None:
    """Many published files have no next-sentence head. Every other weight must be there."""
    for theirs, ours in BERT_NAMES.items():
        weights = {name.replace(theirs, ours): weight for name, weight in weights.items()}
    missing = [name for name in bert.load_state_dict(weights, strict=False)[0] if "next_sentence" not in name]
    if missing or config.get("position_embedding_type", "absolute") != "absolute":
        raise ValueError(f"it lacks the weight {missing[0]}" if missing else "its positions are not absolute")
    for module in bert.modules():
        if isinstance(module, LayerNorm):
            module.eps = config.get("layer_norm_eps", 1e-12)
