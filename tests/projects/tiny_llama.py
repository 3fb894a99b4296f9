"""A tiny random Llama, saved by `transformers` as a published one is."""

import pytest
import torch

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}\n"
    "<{{ message['role'] }}>{{ message['content'] + eos_token }}\n"
    "{% endfor %}\n"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def save_llama(folder, template=TEMPLATE, dtype=torch.float32, shard="1GB", **changes):
    """Returns their model, in float32, and their tokenizer."""
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    pieces = tokenizers.ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        ["the cat sees the dog"] * 2, special_tokens=["<pad>", "<s>", "</s>"], show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pieces.to_str()), bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    sizes = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=4)
    settings = {**sizes, "num_key_value_heads": 2, "max_position_embeddings": 200, **changes}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **settings))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # large, so that every weight matters
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return transformers.LlamaForCausalLM.from_pretrained(folder).float().eval(), tokenizer
