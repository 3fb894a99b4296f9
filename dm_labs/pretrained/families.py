"""How GPT-2, BERT and DistilBERT relate to the lessons: the same parts under other names.

GPT-2 is lesson 4's layer, pre-norm, under a causal mask. BERT is the same layer, post-norm, with no mask but
padding; its extra norm stands after the embedding instead of after the stack. All learn their positions, use GELU,
and do not multiply their embeddings by sqrt(d_model).

In the tables, "#" stands for a layer's number.
"""

from __future__ import annotations

from typing import Any, NamedTuple


class Family(NamedTuple):
    prefix: str  # what a model with a head puts before its body's names
    sizes: dict[str, str]  # our setting: the key in config.json
    design: dict[str, Any]  # our settings that the whole family shares
    names: dict[str, str]  # their module: ours
    head: dict[str, str]  # the same for a classification head
    ignored: str  # weights that we knowingly leave out, as a regular expression


GPT2 = Family(
    prefix="transformer.",
    sizes={
        "width": "n_embd",
        "heads": "n_head",
        "layers": "n_layer",
        "ff": "n_inner",
        "max_length": "n_positions",
        "activation": "activation_function",
        "eps": "layer_norm_epsilon",
    },
    design={"norm": "pre", "tied": True},
    names={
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
    },
    head={},
    ignored=r"h\.\d+\.attn\.(bias|masked_bias)$",  # its causal mask, stored as if it were a weight
)

BERT = Family(
    prefix="bert.",
    sizes={
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "layers": "num_hidden_layers",
        "ff": "intermediate_size",
        "max_length": "max_position_embeddings",
        "activation": "hidden_act",
        "eps": "layer_norm_eps",
    },
    design={"norm": "post", "norm_embedding": True, "head_activation": "tanh"},
    names={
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
    },
    head={"pooler.dense": "head.0", "classifier": "head.2"},
    ignored=r"(cls|pooler|classifier|qa_outputs)\.|embeddings\.position_ids$",  # other tasks' heads; 0, 1, 2, ...
)

DISTILBERT = Family(
    prefix="distilbert.",
    sizes={
        "width": "dim",
        "heads": "n_heads",
        "layers": "n_layers",
        "ff": "hidden_dim",
        "max_length": "max_position_embeddings",
        "activation": "activation",
    },
    design={"norm": "post", "norm_embedding": True, "head_activation": "relu", "eps": 1e-12},
    names={
        "embeddings.word_embeddings": "embed.0.embed",
        "embeddings.position_embeddings": "embed.1.pe",
        "embeddings.LayerNorm": "embed.2",
        "transformer.layer.#.attention.q_lin": "encoder.layers.#.self_attn.q_proj",
        "transformer.layer.#.attention.k_lin": "encoder.layers.#.self_attn.k_proj",
        "transformer.layer.#.attention.v_lin": "encoder.layers.#.self_attn.v_proj",
        "transformer.layer.#.attention.out_lin": "encoder.layers.#.self_attn.out_proj",
        "transformer.layer.#.sa_layer_norm": "encoder.layers.#.sublayer.0.norm",
        "transformer.layer.#.ffn.lin1": "encoder.layers.#.feed_forward.linear1",
        "transformer.layer.#.ffn.lin2": "encoder.layers.#.feed_forward.linear2",
        "transformer.layer.#.output_layer_norm": "encoder.layers.#.sublayer.1.norm",
    },
    head={"pre_classifier": "head.0", "classifier": "head.2"},
    ignored=r"(vocab_\w+|pre_classifier|classifier|qa_outputs)\.|embeddings\.position_ids$",
)

FAMILIES = {"gpt2": GPT2, "bert": BERT, "distilbert": DISTILBERT}
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}

# A config that says otherwise computes something that the lessons do not.
REQUIRED = {
    "position_embedding_type": "absolute",
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}
