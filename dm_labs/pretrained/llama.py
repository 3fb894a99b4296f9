"""Llama is a GPT with project 5's four changes: RMSNorm, rotary positions, shared key-value heads and SwiGLU.

Qwen2 is a Llama with biases on its queries, keys and values. Qwen3 drops those, and normalises queries and keys.
"""

from __future__ import annotations

from typing import Any

import torch

from dm_labs.pretrained.family import Family
from dm_labs.pretrained.source import ModelSource
from dm_labs.system.errors import LabError

SCALINGS = {  # the kinds of rotary scaling that are built, and their arguments
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


class Llama(Family):
    lab = "generate"  # or chat, if it has a template
    model_type = "llama"
    tokenizer_class = "LlamaTokenizer"
    tokenizer_models = ("BPE",)
    unsaid = {"rms_norm_eps": 1e-6, "tie_word_embeddings": False, "hidden_act": "silu", "rope_theta": 10000.0}
    required = {"rope_interleaved": False, "sliding_window": None}
    activations = {"silu": "swiglu", "swish": "swiglu"}
    prefix = "model."
    sizes = {
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "ff": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_act",
        "eps": "rms_norm_eps",
        "tied": "tie_word_embeddings",
    }
    design: dict[str, Any] = {"positions": "rotary", "norm": "pre", "normalization": "rms"}
    names = {
        "embed_tokens": "embed.0.embed",
        "layers.#.input_layernorm": "decoder.layers.#.sublayer.0.norm",
        "layers.#.self_attn.q_proj": "decoder.layers.#.self_attn.q_proj",
        "layers.#.self_attn.k_proj": "decoder.layers.#.self_attn.k_proj",
        "layers.#.self_attn.v_proj": "decoder.layers.#.self_attn.v_proj",
        "layers.#.self_attn.o_proj": "decoder.layers.#.self_attn.out_proj",
        "layers.#.self_attn.q_norm": "decoder.layers.#.self_attn.q_norm",
        "layers.#.self_attn.k_norm": "decoder.layers.#.self_attn.k_norm",
        "layers.#.post_attention_layernorm": "decoder.layers.#.sublayer.1.norm",
        "layers.#.mlp.gate_proj": "decoder.layers.#.feed_forward.gate",
        "layers.#.mlp.up_proj": "decoder.layers.#.feed_forward.linear1",
        "layers.#.mlp.down_proj": "decoder.layers.#.feed_forward.linear2",
        "norm": "decoder.norm",
        "lm_head": "generator.linear",
    }
    ignored = r".*rotary_emb\.inv_freq$"  # they follow from the config

    def read_more(self, source: ModelSource) -> None:
        generation = source.json("generation_config.json")
        self.config["eos_token_id"] = generation.get("eos_token_id", self.config.get("eos_token_id"))
        self.penalty = generation.get("repetition_penalty")  # the only sampling setting that changes greedy text
        settings = {**source.json("special_tokens_map.json"), **source.json("tokenizer_config.json")}
        named = {key: value.get("content") if isinstance(value, dict) else value for key, value in settings.items()}
        self.named_tokens = {
            key: text for key, text in named.items() if key.endswith("_token") and isinstance(text, str)
        }
        template = source.text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(template, list):
            template = next((each["template"] for each in template if each["name"] == "default"), None)
        self.template = template
        self.lab = "chat" if template else "generate"

    def own_settings(self) -> dict[str, Any]:
        config = self.config
        key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"  # older files, and newer ones
        rotary = {**config, **(config.get("rope_parameters") or {}), "rope_type": None, **(config.get(key) or {})}
        kind = rotary["rope_type"] or rotary.get("type", "default")
        if kind not in SCALINGS or not set(SCALINGS[kind]) <= rotary.keys():
            raise LabError(
                f"{self.name} has {key} of type {kind!r}; supported are {', '.join(SCALINGS)}, with their factors"
            )
        if rotary.get("partial_rotary_factor", 1) != 1:
            raise LabError(
                f"{self.name} has partial_rotary_factor={rotary['partial_rotary_factor']}; only 1 is supported"
            )
        if set(config.get("layer_types") or ()) - {"full_attention"}:
            raise LabError(f"{self.name} has a sliding_window or another kind of attention in its layer_types")
        return {
            "kv_heads": config.get("num_key_value_heads") or 0,
            "head_width": config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
            "rotary_base": float(rotary["rope_theta"]),
            "rotary_scaling": tuple(float(rotary[key]) for key in SCALINGS[kind]),
            "bias": self.bias(),
        }

    def bias(self) -> str:
        kinds = [["none", "feed-forward"], ["attention", "all"]]
        return kinds[bool(self.config.get("attention_bias"))][bool(self.config.get("mlp_bias"))]

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        if (table := weights.get("embed.0.embed.weight")) is not None:
            if self.bias() == "all":
                weights["generator.linear.bias"] = torch.zeros(len(table))
            if self.config["tie_word_embeddings"]:
                if not weights.get("generator.linear.weight", table).equal(table):
                    raise LabError(f"{self.name} has tie_word_embeddings, but its lm_head is not its embedding")
                weights["generator.linear.weight"] = table

    @classmethod
    def own_config(cls, task: Any) -> dict[str, Any]:
        s = task.settings
        kind = next(kind for kind, keys in SCALINGS.items() if len(keys) == len(s.rotary_scaling))
        factors = {key: int(n) if "position" in key else n for key, n in zip(SCALINGS[kind], s.rotary_scaling)}
        return {
            "architectures": [f"{cls.__name__}ForCausalLM"],
            "num_key_value_heads": s.kv_heads or s.heads,
            "head_dim": s.head_width,
            "rope_theta": s.rotary_base,
            "rope_scaling": {"rope_type": kind, **factors} if factors else None,
            "attention_bias": s.bias in ("attention", "all"),
            "mlp_bias": s.bias in ("feed-forward", "all"),
        }

    def reverted(self, weights: dict[str, torch.Tensor]) -> None:
        if not weights.pop("generator.linear.bias", torch.zeros(1)).eq(0).all():
            raise LabError("this model has a tuned output bias, and a Llama has none. Import and tune it again")
        if self.config["tie_word_embeddings"]:
            del weights["generator.linear.weight"]

    def vocabulary(self, tokens: dict[str, Any]) -> dict[str, Any]:
        chat = {"template": self.template, "named_tokens": self.named_tokens} if self.template else {}
        return {"tokens": tokens, "repetition_penalty": self.penalty, **chat}

    def example(self) -> str:
        return "What is the capital of France?" if self.template else super().example()


class Qwen2(Llama):
    model_type = "qwen2"
    tokenizer_class = "Qwen2Tokenizer"
    required = {"use_sliding_window": False, "dual_chunk_attention_config": None}

    def bias(self) -> str:
        return "qkv"


class Qwen3(Qwen2):
    model_type = "qwen3"
    unsaid = {**Llama.unsaid, "head_dim": 128}
    design = {**Llama.design, "qk_norm": True}

    def bias(self) -> str:
        return "attention" if self.config.get("attention_bias") else "none"
