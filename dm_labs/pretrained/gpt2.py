"""GPT-2 is lesson 4's layer, pre-norm, under a causal mask.

It learns its positions, uses GELU, and does not multiply its embeddings by sqrt(d_model).
"""

from __future__ import annotations

from typing import Any

import torch

from dm_labs.pretrained.family import Family


class GPT2(Family):
    lab = "generate"
    model_type = "gpt2"
    tokenizer_class = "GPT2Tokenizer"
    tokenizer_models = ("BPE",)
    unsaid = {"n_inner": None, "tie_word_embeddings": True}
    required = {"add_cross_attention": False, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    prefix = "transformer."
    sizes = {
        "width": "n_embd",
        "heads": "n_head",
        "layers": "n_layer",
        "ff": "n_inner",
        "max_length": "n_positions",
        "activation": "activation_function",
        "eps": "layer_norm_epsilon",
    }
    design = {"positions": "learned", "norm": "pre"}
    names = {
        "wte": "embed.0.embed",
        "wpe": "embed.1.pe",
        "h.#.ln_1": "decoder.layers.#.sublayer.0.norm",
        "h.#.attn.c_attn": "decoder.layers.#.self_attn.qkv",  # three matrices side by side
        "h.#.attn.c_proj": "decoder.layers.#.self_attn.out_proj",
        "h.#.ln_2": "decoder.layers.#.sublayer.1.norm",
        "h.#.mlp.c_fc": "decoder.layers.#.feed_forward.linear1",
        "h.#.mlp.c_proj": "decoder.layers.#.feed_forward.linear2",
        "ln_f": "decoder.norm",
        "lm_head": "generator.linear",
    }
    ignored = r"h\.\d+\.attn\.(bias|masked_bias)$"  # its causal mask, stored as if it were a weight

    def own_settings(self) -> dict[str, Any]:
        return {"ff": self.config["n_inner"] or 4 * self.config["n_embd"], "tied": self.config["tie_word_embeddings"]}

    def converted(self, name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
        if ".layers." in name and weight.dim() == 2:
            weight = weight.T  # GPT-2 stores [in, out], where nn.Linear has [out, in]
        if ".qkv." in name:
            return {name.replace("qkv", f"{x}_proj"): part for x, part in zip("qkv", weight.chunk(3))}
        return {name: weight}

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        if (table := weights.get("embed.0.embed.weight")) is not None:
            weights["generator.linear.bias"] = torch.zeros(len(table))
            if self.config["tie_word_embeddings"]:
                weights["generator.linear.weight"] = table

    @classmethod
    def own_config(cls, task: Any) -> dict[str, Any]:
        is_tied = task.settings.tied and not task.model.generator.linear.bias.any()
        return {"architectures": ["GPT2LMHeadModel"], "tie_word_embeddings": is_tied, "n_ctx": task.settings.max_length}

    def reverted(self, weights: dict[str, torch.Tensor]) -> None:
        if (bias := weights.pop("generator.linear.bias")).any():
            fold_in_output_bias(weights, bias)
        if self.config["tie_word_embeddings"]:
            del weights["generator.linear.weight"]
        for name in [name for name in weights if ".q_proj." in name]:
            parts = [weights.pop(name.replace("q_proj", f"{x}_proj")) for x in "qkv"]
            weights[name.replace("q_proj", "qkv")] = torch.cat(parts)
        weights.update({name: weight.T for name, weight in weights.items() if ".layers." in name and weight.dim() == 2})


def fold_in_output_bias(weights: dict[str, torch.Tensor], bias: torch.Tensor) -> None:
    """Some saved models have a tuned output bias, which GPT-2 lacks.

    A normalised vector sums to 0, so with 1 added to each feature, a row's own sum acts as its bias.
    """
    table, gain, shift = (
        weights[name] for name in ("generator.linear.weight", "decoder.norm.weight", "decoder.norm.bias")
    )
    scaled = table * gain
    weights["generator.linear.weight"] = scaled - scaled.mean(1, True) + (table @ shift + bias)[:, None] / len(gain)
    weights["decoder.norm.weight"], weights["decoder.norm.bias"] = torch.ones_like(gain), torch.ones_like(gain)
