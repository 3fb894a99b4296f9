"""Project 5: from project 4's GPT to a Llama, in four changes.

    python -m dm_projects.p5_llama [HUB_NAME_OR_FOLDER]

    1. RMSNorm                   x / sqrt(mean(x^2)): LayerNorm without the centring
    2. rotary positions (RoPE)   rotate queries and keys by their position, and add nothing to the words
    3. grouped-query attention   several query heads share one key-value head, so the cache is smaller
    4. SwiGLU                    (silu(x W_gate) * x W1) W2: one projection gates another

A chat model is still a model that continues a text. A CHAT TEMPLATE writes the question as the start
of a dialogue, and the model continues it until it writes an end token.

Give the name HuggingFaceTB/SmolLM2-135M-Instruct (a 270 MB download), or a folder with a Llama's
config.json, tokenizer.json and model.safetensors, and a real model answers in these classes. That needs
`python -m pip install ".[pretrained]"`. For GPT-2 and BERT, see docs/pretrained.md.

Papers: "LLaMA" (Touvron et al., 2023), section 2.2; "RoFormer" (Su et al., 2021); "GQA" (Ainslie et al., 2023).

Try:
- In `RotaryPositions`, change the minus before `second * sin` to a plus. Does distance still decide the score?
- With the real model, ask QUESTION without the chat template. What does the model do?
"""

import argparse
import sys
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import FeedForward, LayerNorm, attention
from dm_projects.helpers import count_parameters, parse_arguments
from dm_projects.hub import fetch_model, loading, read_chat_settings
from dm_projects.p4_gpt import GPT, CachedAttention, generate

QUESTION = "What is the capital of France?"
MAX_TOKENS = 60  # of a reply


class RMSNorm(nn.Module):
    """Rescale each token's vector to a root mean square of 1, then apply a learnt scale."""

    def __init__(self, features: int, eps: float = 1e-6) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.rsqrt(x.square().mean(dim=-1, keepdim=True) + self.eps) * self.weight


class RotaryPositions(nn.Module):
    """Rotate each pair of features by position * frequency, with lesson 1's frequencies.

    A dot product depends on the angle between two vectors, so a score depends on the distance between two tokens.

    Hugging Face's Llama pairs feature i with i + d_k / 2. The paper pairs neighbours: (0, 1), (2, 3) and so on.
    Both learn equally well, but give different numbers. If a test expects the paper's, pass `interleaved=True`.
    """

    def __init__(self, base: float = 10000.0, *, interleaved: bool = False) -> None:
        super().__init__()
        self.base = base
        self.interleaved = interleaved

    def frequencies(self, d_k: int, device: torch.device) -> torch.Tensor:
        return 1 / self.base ** (torch.arange(0, d_k, 2, device=device) / d_k)

    def forward(self, x: torch.Tensor, start: int = 0) -> torch.Tensor:
        length, d_k = x.shape[-2:]  # [batch, head, length, d_k]
        frequency = self.frequencies(d_k, x.device)
        angle = torch.arange(start, start + length, device=x.device).unsqueeze(1) * frequency  # [length, d_k / 2]
        cos = angle.cos().to(x.dtype)
        sin = angle.sin().to(x.dtype)
        first, second = (x[..., 0::2], x[..., 1::2]) if self.interleaved else x.chunk(2, dim=-1)
        rotated = [first * cos - second * sin, first * sin + second * cos]
        if self.interleaved:
            return torch.stack(rotated, dim=-1).flatten(-2)  # each pair side by side again
        return torch.cat(rotated, dim=-1)


class GroupedQueryAttention(CachedAttention):
    """Attention with rotary positions, in which `head` query heads share `kv_head` key-value heads."""

    def __init__(self, embed_dim: int, head: int, kv_head: int, dropout_p: float = 0.0, base: float = 10000.0) -> None:
        super().__init__(embed_dim, head, dropout_p)
        if kv_head < 1 or head % kv_head != 0 or self.d_k % 2 != 0:
            raise ValueError(f"kv_head={kv_head} must divide head={head}, and a head's width ({self.d_k}) must be even")
        self.k_proj = nn.Linear(embed_dim, kv_head * self.d_k)
        self.v_proj = nn.Linear(embed_dim, kv_head * self.d_k)
        self.group = head // kv_head
        self.rotary = RotaryPositions(base)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        start = 0 if self.cache is None else self.cache.length
        query = self.rotary(self.split_heads(self.q_proj(query)), start)  # [batch, head, new tokens, d_k]
        key = self.rotary(self.split_heads(self.k_proj(key)), start)  # [batch, kv_head, new tokens, d_k]
        value = self.split_heads(self.v_proj(value))  # values are not rotated
        if self.cache is not None:
            key, value = self.cache.extend(key, value)  # [batch, kv_head, all tokens, d_k]
        key = key.repeat_interleave(self.group, dim=1)  # [batch, head, all tokens, d_k]
        value = value.repeat_interleave(self.group, dim=1)
        context, weights = attention(query, key, value, mask, self.dropout)
        self.attn = weights.detach()
        return self.out_proj(self.merge_heads(context))

    def split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.size(0), x.size(1), -1, self.d_k).transpose(1, 2)  # -1: as many heads as there are


class SwiGLU(FeedForward):
    """A feed-forward network in which one projection gates another: (silu(x W_gate) * x W1) W2."""

    def __init__(self, d_model: int, d_ff: int, dropout_p: float = 0.1) -> None:
        super().__init__(d_model, d_ff, dropout_p, activation=F.silu)
        self.gate = nn.Linear(d_model, d_ff)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.activation(self.gate(x)) * self.linear1(x)  # [batch, length, d_ff]
        return self.linear2(self.dropout(hidden))


class Llama(GPT):
    """Build a GPT, then make the four changes. It can take GPT's place in project 4."""

    def __init__(
        self,
        vocab_size: int,
        N: int,
        d_model: int,
        d_ff: int,
        head: int,
        context: int,
        dropout: float = 0.0,
        kv_head: int = 1,
        base: float = 10000.0,
        eps: float = 1e-6,
    ) -> None:
        super().__init__(vocab_size, N, d_model, d_ff, head, context, dropout)
        self.stack.norm = RMSNorm(d_model, eps)  # change 1
        self.positions = None  # change 2
        for layer in self.stack.layers:
            for sublayer in layer.sublayer:
                sublayer.norm = RMSNorm(d_model, eps)  # change 1
            layer.self_attn = GroupedQueryAttention(d_model, head, kv_head, dropout, base)  # changes 2 and 3
            layer.feed_forward = SwiGLU(d_model, d_ff, dropout)  # change 4
        # Two details: the embedding is not multiplied by sqrt(d_model), and nothing has a bias.
        self.embedding = nn.Embedding(vocab_size, d_model)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.register_parameter("bias", None)


def chat_template(question: str) -> str:
    """The ChatML template. It stops where the answer begins; the answer will end in <|im_end|>."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


class Chat:
    """All that stands between a text and a model's ids: three functions, and the tokens that end an answer."""

    def __init__(self, template: "Callable", encode: "Callable", decode: "Callable", ends: "tuple[int, ...]") -> None:
        self.template = template  # a question -> the text that the model continues
        self.encode = encode
        self.decode = decode
        self.ends = ends


def reply(model: GPT, chat: Chat, question: str) -> str:
    """Put the question in the template, and continue it greedily until an end token."""
    return chat.decode(generate(model, chat.encode(chat.template(question)), MAX_TOKENS, stop=chat.ends))


def llama_from(config: "dict[str, Any]", weights: "dict[str, torch.Tensor]") -> Llama:
    """Put a published Llama's weights into our classes. Only the names differ."""
    names = {
        "model.embed_tokens": "embedding",
        "model.": "stack.",
        "input_layernorm": "sublayer.0.norm",
        "post_attention_layernorm": "sublayer.1.norm",
        "o_proj": "out_proj",
        "mlp.gate_proj": "feed_forward.gate",
        "mlp.up_proj": "feed_forward.linear1",
        "mlp.down_proj": "feed_forward.linear2",
        "lm_head": "generator.linear",
    }
    for theirs, ours in names.items():
        weights = {name.replace(theirs, ours): weight for name, weight in weights.items() if "inv_freq" not in name}
    sizes = "vocab_size num_hidden_layers hidden_size intermediate_size num_attention_heads max_position_embeddings"
    vocab_size, N, d_model, d_ff, head, context = (config[size] for size in sizes.split())
    kv_head = config.get("num_key_value_heads", head)
    base = config.get("rope_theta", 10000.0)
    model: Any = Llama(vocab_size, N, d_model, d_ff, head, context, 0.0, kv_head, base, config["rms_norm_eps"])
    if config.get("tie_word_embeddings"):  # one matrix both reads and scores the tokens
        model.generator.linear.weight = model.embedding.weight
        weights["generator.linear.weight"] = weights["embedding.weight"]
    model.load_state_dict(weights)  # in float32, whatever the file holds
    return model.eval()


def load_pretrained(name: str) -> "tuple[Llama, Chat]":
    """Read a model from a folder or the Hugging Face hub."""
    required = dict(model_type="llama", hidden_act="silu", rope_type="default", rope_scaling=None)
    with loading(name, "a Llama, such as HuggingFaceTB/SmolLM2-135M-Instruct"):
        folder, config, weights, tokenizer = fetch_model(name, **required)
        model = llama_from(config, weights)
        template, ends = read_chat_settings(folder, config)

    def encode(text: str) -> "list[int]":
        return tokenizer.encode(text, add_special_tokens=False).ids

    return model, Chat(template or chat_template, encode, tokenizer.decode, ends)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="From a GPT to a Llama, in four changes.")
    parser.add_argument("name", nargs="?", default="", metavar="HUB_NAME_OR_FOLDER", help="a published Llama")
    args = parse_arguments(parser)
    torch.manual_seed(0)

    print("Change 1: RMSNorm rescales [1, 2, 3, 4], but does not centre it.")
    for norm in (LayerNorm(4), RMSNorm(4)):
        show(type(norm).__name__, norm(torch.tensor([1.0, 2, 3, 4])))

    print("\nChange 2: with rotary positions, the score of one query and one key depends on their distance alone.")
    rotary = RotaryPositions()
    query = torch.randn(1, 16)
    key = torch.randn(1, 16)
    for distance in (0, 1, 5):
        scores = [(rotary(query, at + distance) * rotary(key, at)).sum() for at in (0, 3, 10)]
        show(f"{distance} apart, the key at 0, 3 and 10", torch.stack(scores))

    print("\nChange 3: the cache after 256 tokens, with 4 layers of width 256 and 8 query heads.")
    for kv_head in (8, 2, 1):
        llama = Llama(1000, N=4, d_model=256, d_ff=683, head=8, context=256, kv_head=kv_head)
        llama.use_cache(True)
        llama(torch.randint(1000, (1, 256)))
        caches = [layer.self_attn.cache for layer in llama.stack.layers]
        show(f"kv_head={kv_head}", f"{sum(c.key.numel() + c.value.numel() for c in caches) * 4 // 1024:>4} KB")

    print("\nChange 4: SwiGLU has three matrices, so it takes 2/3 of the width to keep the size. Parameters:")
    show("FeedForward(256, 1024)", f"{count_parameters(FeedForward(256, 1024)):,}")
    show("SwiGLU(256, 683)", f"{count_parameters(SwiGLU(256, 683)):,}")

    if args.name:
        model, chat = load_pretrained(args.name)
        print(f"\nThe question in the chat template of {args.name}:\n{chat.template(QUESTION)}")
        show("parameters", f"{count_parameters(model):,}")
        show("reply", reply(model.to("cuda" if torch.cuda.is_available() else "cpu"), chat, QUESTION))
    else:
        print(f"\nThe question in a chat template:\n{chat_template(QUESTION)}")
        print("For a real model's reply, run: python -m dm_projects.p5_llama HuggingFaceTB/SmolLM2-135M-Instruct")
