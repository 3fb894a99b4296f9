"""BERT is lesson 4's layer, post-norm, with no mask but padding.

Its extra norm stands after the embedding instead of after the stack. It learns its positions, uses GELU, and does not
multiply its embeddings by sqrt(d_model).
"""

from __future__ import annotations

import torch

from dm_labs.pretrained.encoders import EncoderFamily


class Bert(EncoderFamily):
    class_name = "Bert"
    model_type = "bert"
    heads = r"cls\.|classifier"
    unsaid = {"layer_norm_eps": 1e-12}
    prefix = "bert."
    sizes = {
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "ff": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_act",
        "eps": "layer_norm_eps",
    }
    design = {"positions": "learned", "norm": "post", "norm_embedding": True, "head_activation": "tanh"}
    names = {
        "embeddings.word_embeddings": "embed.0.embed",
        "embeddings.position_embeddings": "embed.1.pe",
        "embeddings.token_type_embeddings": "segments",
        "embeddings.LayerNorm": "embed.2",
        "encoder.layer.#.attention.self.query": "encoder.layers.#.self_attn.q_proj",
        "encoder.layer.#.attention.self.key": "encoder.layers.#.self_attn.k_proj",
        "encoder.layer.#.attention.self.value": "encoder.layers.#.self_attn.v_proj",
        "encoder.layer.#.attention.output.dense": "encoder.layers.#.self_attn.out_proj",
        "encoder.layer.#.attention.output.LayerNorm": "encoder.layers.#.sublayer.0.norm",
        "encoder.layer.#.intermediate.dense": "encoder.layers.#.feed_forward.linear1",
        "encoder.layer.#.output.dense": "encoder.layers.#.feed_forward.linear2",
        "encoder.layer.#.output.LayerNorm": "encoder.layers.#.sublayer.1.norm",
    }
    head = {"pooler.dense": "head.0", "classifier": "head.2"}
    word_head = {
        "cls.predictions.transform.dense": "transform.0",
        "cls.predictions.transform.LayerNorm": "transform.2",
        "cls.predictions": "word_head",  # its bias
    }
    ignored = r"(cls|pooler|classifier|qa_outputs)\.|embeddings\.position_ids$"  # other tasks' heads; 0, 1, 2, ...

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        """Segment 0 is added to the positions. So only a pair's second text needs more: the difference."""
        super().complete(weights)
        if "segments.weight" in weights and "embed.1.pe" in weights:
            segments = weights.pop("segments.weight")
            weights["embed.1.pe"] = weights["embed.1.pe"] + segments[0]
            if len(segments) > 1 and self.lab == "classify":
                weights["segment"] = segments[1] - segments[0]

    def reverted(self, weights: dict[str, torch.Tensor]) -> None:
        super().reverted(weights)
        if self.lab == "classify" and "head.weight" in weights:
            # Some saved models' heads have no hidden layer. Near 0, tanh(x) is x, so this one changes nothing.
            width = self.config["hidden_size"]
            weights.update({"head.0.weight": torch.eye(width) / 4096, "head.0.bias": torch.zeros(width)})
            weights.update(
                {"head.2.weight": weights.pop("head.weight") * 4096, "head.2.bias": weights.pop("head.bias")}
            )
        first = torch.zeros(self.config["hidden_size"])
        weights["segments.weight"] = torch.stack([first, weights.pop("segment", first)])
