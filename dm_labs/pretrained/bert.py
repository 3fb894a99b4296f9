"""BERT is lesson 4's layer, post-norm, with no mask but padding.

Its extra norm stands after the embedding instead of after the stack. It learns its positions, uses GELU, and does not
multiply its embeddings by sqrt(d_model).
"""

from __future__ import annotations

import torch

from dm_labs.pretrained.encoders import EncoderFamily


class Bert(EncoderFamily):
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
        "embeddings.token_type_embeddings": "segments",  # one text is all segment 0, which is added to `pe`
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
    ignored = r"(cls|pooler|classifier|qa_outputs)\.|embeddings\.position_ids$"  # other tasks' heads; 0, 1, 2, ...

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        if "segments.weight" in weights and "embed.1.pe" in weights:
            weights["embed.1.pe"] = weights["embed.1.pe"] + weights.pop("segments.weight")[0]
