"""One wrong version for each bug, made by one edit to a correct version."""

import pytest
from homework_samples import by_name, copy_of, edit, pieces_with, results_for

SCALE = " / math.sqrt(d_k)"
FILL = "scores = scores.masked_fill(hidden, lowest)"
POST_NORM = "self.norm(x + self.dropout(sublayer(x)))"
CROSS = "(x, encoder_output, encoder_output, source_mask)"
CLONES = "nn.ModuleList([copy.deepcopy(module) for _ in range(N)])"
NORMED = "centred * torch.rsqrt(variance + self.eps) * self.weight + self.bias"
MHA = "MultiHeadAttention"

# bug: (class or function, text, its replacement, words of the diagnosis)
IN_THE_LESSONS = {
    "embedding unscaled": ("Embedding", " * math.sqrt(self.d_model)", "", "sqrt(d_model) is missing"),
    "embedding times width": ("Embedding", "math.sqrt(self.d_model)", "self.d_model", "by 48"),
    "no position": ("PositionEncoding", "x + self.pe[:, :length]", "x", "no position"),
    "positions alone": ("PositionEncoding", "x + self.pe[", "self.pe[", "not the positions alone"),
    "frequency's sign": ("PositionEncoding", "(-torch.arange", "(torch.arange", "10000^(2i"),
    "sines only": ("PositionEncoding", "torch.cos", "torch.sin", "sine and cosine"),
    "odd width": ("PositionEncoding", "2) / d_model)", "2) / (d_model // 2 * 2))", "odd width"),
    "table wraps round": (
        "PositionEncoding",
        "if length > max_len:",
        "if length > max_len:\n            return x + self.pe[:, torch.arange(length) % max_len]\n        if False:",
        "max_len=10",
    ),
    "padding mask inverted": ("padding_mask", "!=", "==", "upside down"),
    "padding mask on queries": ("padding_mask", "unsqueeze(-2)", "unsqueeze(-1)", "keys last"),
    "causal mask upside down": ("subsequent_mask", ".tril()", ".triu()", "upside down"),
    "causal mask inverted": ("subsequent_mask", ".tril()", ".triu(1)", "upside down"),
    "causal mask one late": ("subsequent_mask", ".tril()", ".tril(1)", "off by one"),
    "causal mask one early": ("subsequent_mask", ".tril()", ".tril(-1)", "off by one"),
    "no scale": ("attention", SCALE, "", "not scaled"),
    "scale without root": ("attention", SCALE, " / query.size(-1)", "divided by 16.00"),
    "scale by length": ("attention", SCALE, " / math.sqrt(query.size(-2))", "divided by 2.45"),
    "softmax over queries": ("attention", "dim=-1", "dim=-2", "queries axis"),
    "softmax over heads": ("attention", "dim=-1", "dim=1", "heads axis"),
    "masked softmax over queries": ("attention", "dim=-1).masked_fill(hidden, 0.0)", "dim=-2)", "queries axis"),
    "mask after softmax": ("attention", FILL, "pass", "after the softmax"),
    "mask ignored": ("attention", "if mask is None:", "if True:", "ignored"),
    "mask read upside down": ("attention", ".device) == 0", ".device) != 0", "upside down"),
    "mixes the keys": ("attention", "kept @ value", "kept @ key", "swapped"),
    "clones share": ("clones", "copy.deepcopy(module)", "module", "share one set"),
    "clones in a list": ("clones", CLONES, CLONES[14:-1], "plain list"),
    "split without transpose": (
        MHA,
        "return x.transpose(1, 2)",
        "return x.reshape(batch, self.head, length, -1)",
        "transpose",
    ),
    "merge without transpose": (MHA, "x = x.transpose(1, 2)", "pass", "transpose"),
    "3-D mask on heads": (
        MHA,
        "self.align_mask(mask, query.size(0), query.size(2), key.size(2))",
        "mask[None]",
        "head axis",
    ),
    "mask not passed": (MHA, "value, mask, self.dropout", "value, None, self.dropout", "ignored"),
    "key and value swapped": (MHA, "attention(query, key, value", "attention(query, value, key", "swapped"),
    "projection used twice": (MHA, "self.k_proj(key)", "self.q_proj(key)", "k_proj"),
    "projections shared": (MHA, "self.k_proj = nn.Linear(embed_dim, embed_dim)", "self.k_proj = self.q_proj", "share"),
    "no activation": ("FeedForward", "self.activation(self.linear1(x))", "self.linear1(x)", "activation"),
    "activation last": ("FeedForward", "(hidden))", "(hidden)).relu()", "follows the last linear"),
    "dropout in eval": ("FeedForward", "self.dropout(hidden)", "F.dropout(hidden, 0.1)", "dropout is still active"),
    "no return": ("FeedForward", "return self", "self", "`return` missing"),
    "misspelt attribute": ("FeedForward", "self.linear2(", "self.liner2(", "AttributeError"),
    "norm over words": ("LayerNorm", "dim=-1", "dim=1", "wrong axis"),
    "norm over batch": ("LayerNorm", "dim=-1", "dim=0", "wrong axis"),
    "norm without root": ("LayerNorm", "* torch.rsqrt(", "/ (", "root of the variance"),
    "norm without eps": ("LayerNorm", " + self.eps", "", "constant vector"),
    "norm's scale untrained": (
        "LayerNorm",
        "nn.Parameter(torch.ones(features))",
        "torch.ones(features)",
        "never train",
    ),
    "no residual": ("SublayerConnection", POST_NORM, "self.norm(self.dropout(sublayer(x)))", "residual is missing"),
    "no norm": ("SublayerConnection", POST_NORM, "x + sublayer(x)", "norm is missing"),
    "residual overwritten": ("SublayerConnection", POST_NORM, "self.norm(x) + sublayer(self.norm(x))", "overwrites"),
    "layer drops mask": ("EncoderLayer", "x, x, x, mask", "x, x, x", "ignored"),
    "layer skips network": ("EncoderLayer", "self.sublayer[1](x, self.feed_forward)", "x", "feed_forward"),
    "layer lacks residual": (
        "EncoderLayer",
        "self.sublayer[1](x, self.feed_forward)",
        "self.feed_forward(x)",
        "residual",
    ),
    "sublayer used twice": ("EncoderLayer", "sublayer[1]", "sublayer[0]", "`sublayer.1.norm` has no effect"),
    "stack shares": ("Encoder", "clones(layer, N)", "nn.ModuleList([layer] * N)", "share one set"),
    "stack in a list": ("Encoder", "clones(layer, N)", "list(clones(layer, N))", "plain list"),
    "stack drops mask": ("Encoder", "layer(x, mask)", "layer(x)", "ignored"),
    "stack one short": ("Encoder", "clones(layer, N)", "clones(layer, N - 1)", "2 layers"),
    "query from source": ("DecoderLayer", CROSS, "(encoder_output, x, x, source_mask)", "swapped in cross"),
    "key from target": ("DecoderLayer", CROSS, "(x, x, encoder_output, source_mask)", "swapped in cross"),
    "value from target": ("DecoderLayer", CROSS, "(x, encoder_output, x, source_mask)", "swapped in cross"),
    "source unread": ("DecoderLayer", CROSS, "(x, x, x, target_mask)", "changed nothing"),
    "source mask dropped": ("DecoderLayer", CROSS, "(x, encoder_output, encoder_output)", "`source_mask` never"),
    "future leaks": ("DecoderLayer", "x, x, x, target_mask", "x, x, x", "`target_mask` never"),
    "one attention twice": ("DecoderLayer", "self.src_attn(", "self.self_attn(", "more than once"),
    "stack swaps masks": ("Decoder", "source_mask, target_mask)", "target_mask, source_mask)", "masks are swapped"),
    "softmax over positions": ("Generator", "dim=-1", "dim=1", "wrong axis"),
    "plain probabilities": ("Generator", "log_softmax", "softmax", "probabilities"),
    "one embedding twice": ("EncoderDecoder", "self.target_embed(", "self.source_embed(", "target_embed"),
    "encoder gets no mask": ("EncoderDecoder", "(source_x), source_mask)", "(source_x), None)", "`source_mask` hides"),
    "masked copy added": ("attention", FILL, FILL.replace("scores =", "scores +="), "+="),
    "attention's dropout dropped": ("attention", "kept @ value", "weights @ value", "thrown away"),
    "network's dropout dropped": ("FeedForward", "self.dropout(hidden)", "(self.dropout(hidden), hidden)[1]", "thrown"),
    "softmax without dim": ("attention", "softmax(scores, dim=-1)", "softmax(scores)", "heads axis"),
    "shift before scale": ("LayerNorm", NORMED, f"({NORMED.replace('* self.weight ', '')}) * self.weight", "shift"),
    "norm_first ignored": ("SublayerConnection", "if self.norm_first:", "if False:", "not normalised"),
    "norm_first inverted": ("SublayerConnection", "if self.norm_first:", "if not self.norm_first:", "inverted"),
    "norm_first not passed": ("EncoderLayer", ", norm_first=norm_first", "", "not passed on"),
    "sublayer detached": ("SublayerConnection", "sublayer(x))", "sublayer(x).detach())", "through the sublayer"),
    "residual detached": ("SublayerConnection", "self.norm(x + ", "self.norm(x.detach() + ", "through the residual"),
    "lambda ignores its argument": ("DecoderLayer", "lambda x: self.src", "lambda _: self.src", "ignore its argument"),
    "network first": (
        "EncoderLayer",
        "x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, mask))\n"
        "        return self.sublayer[1](x, self.feed_forward)",
        "return self.sublayer[1](self.sublayer[0](x, self.feed_forward), lambda x: self.self_attn(x, x, x, mask))",
        "before attention",
    ),
    "forward misspelt": ("Generator", "def forward", "def foward", "misspelt"),
    "forward indented": (
        "Generator",
        "    def forward(self, x: torch.Tensor) -> torch.Tensor:\n",
        "        def forward(self, x):\n    ",
        "indented",
    ),
    "no source positions": (
        "make_model",
        "(source_vocab, d_model), PositionEncoding(d_model, dropout)",
        "(source_vocab, d_model)",
        "to the source",
    ),
    "no target positions": (
        "make_model",
        "(target_vocab, d_model), PositionEncoding(d_model, dropout)",
        "(target_vocab, d_model)",
        "to the target",
    ),
    "attention object shared": ("make_model", "attn(), attn(),", "*[attn()] * 2,", "share one set"),
    "vocabularies swapped": (
        "make_model",
        "Generator(d_model, target_vocab)",
        "Generator(d_model, source_vocab)",
        "swapped",
    ),
}
IN_THE_COURSE = {
    "mask.unsqueeze(0)": ("MultiHeadedAttention", "unsqueeze(1)", "unsqueeze(0)", "head axis"),
    "if mask": ("attention", "if mask is not None:", "if mask:", "is not None"),
    "fill is -1e-9": ("attention", "-1e9", "-1e-9", "hugely negative"),
    "fill's result dropped": ("attention", "scores = scores.masked_fill", "scores.masked_fill", "ignored"),
    "dropout on the scores": ("attention", "-1e9)", "-1e9); scores = (dropout or nn.Identity())(scores)", "train mode"),
    "triangle not flipped": ("subsequent_mask", "1 - future", "future", "upside down"),
    "layer swaps masks": (
        "DecoderLayer",
        "x = self.sublayer[0]",
        "source_mask, target_mask = target_mask, source_mask; x = self.sublayer[0]",
        "masks are swapped",
    ),
}
IN_THE_FUSED = {
    "scale by whole width": ("MultiheadAttention", "q.size(-1) ** -0.5", "c**-0.5", "divided by 6.93"),
    "inline softmax axis": ("MultiheadAttention", "softmax(-1)", "softmax(-2)", "queries axis"),
    "inline merge": ("MultiheadAttention", "->bihd", "->bhid", "transpose"),
    "merge after a chunk": (
        "MultiheadAttention",
        'torch.einsum("bhid,bhjd->bhij", q * q.size(-1) ** -0.5, k)',
        "q @ k.mT * q.size(-1) ** -0.5; return self.o((s.softmax(-1) @ v).reshape(b, t, c)), s",
        "merged without",
    ),
    "inline residual lost": (
        "EncoderLayer",
        "hidden_states = hidden_states + update",
        "hidden_states = update",
        "residual",
    ),
    "layers not chained": ("Encoder", "for block in self.blocks:", "for block in self.blocks[-1:]:", "2 layers"),
}
IN_THE_TORCH_STYLE = {
    "older residual": (
        "EncoderLayer",
        "src = self.norm1(src + self.attn(src, src, src, src_mask))\n"
        "        return self.norm2(src + self.down(self.up(src).relu()))",
        "h = self.norm1(src + self.attn(src, src, src, src_mask))\n"
        "        return self.norm2(src + self.down(self.up(h).relu()))",
        "residual",
    ),
    "model's layers not chained": (
        "Transformer",
        "for layer in self.down:",
        "for layer in self.down[-1:]:",
        "`down.0`",
    ),
    "second norm unused": ("EncoderLayer", "return self.norm2(", "return (", "`norm2` has no effect"),
    "inline activation lost": ("DecoderLayer", "nn.ReLU(), ", "", "activation"),
    "model swaps masks": ("Transformer", "src, tgt_mask, src_mask", "src, src_mask, tgt_mask", "mask"),
}
IN_THE_GPT = {
    "head scaled by the width": ("Looker", "k.size(-1) ** 0.5", "x.size(-1) ** 0.5", "divided by 9.80"),
    "head's mask dropped": ("Looker", "fit = fit.masked_fill", "fit.masked_fill", "causal mask"),
    "head's triangle turned": ("Looker", ".tril()", ".triu()", "no other word"),
    "generate indexes a tuple": ("Poet", "self(idx)[0][", "self(idx)[", "`generate`"),
    "generate adds nothing": ("Poet", "idx = torch.cat", "longer = torch.cat", "nothing added"),
    "heads in a list": ("Lookers", "nn.ModuleList(", "list(", "nn.ModuleList"),
    "block lacks a residual": ("Storey", "return x + ", "return ", "residual"),
    "block cannot be built": ("Storey", "super().__init__()", "pass", "super().__init__()"),
    "model adds no positions": (
        "Poet",
        " + self.places(torch.arange(idx.size(1), device=device))",
        "",
        "`places` has no",
    ),
    "model shares its blocks": (
        "Poet",
        "[Storey(n_embd, 3) for _ in range(n_layer)]",
        "[Storey(n_embd, 3)] * n_layer",
        "share",
    ),
    "softmax before the loss": (
        "Poet",
        "self.scores(x).flatten",
        "self.scores(x).softmax(-1).flatten",
        "second softmax",
    ),
}
IN_THE_LLAMA = {
    "RMS over the words": ("RMSNorm", "mean(-1", "mean(1", "wrong axis"),
    "RMS without root": ("RMSNorm", ".sqrt()", "", "root mean square"),
    "silu of the product": ("MLP", "F.silu(self.w1(x)) * self.w3(x)", "F.silu(self.w1(x) * self.w3(x))", "product"),
    "gate used twice": ("MLP", "self.w3(x)", "self.w1(x)", "`w3` has no effect"),
    "rotation's sign": ("apply_rope", "a * cos - b", "a * cos + b", "length"),
    "values rotated": ("Attention", "q, k = apply", "v, q, k = apply_rope(v, turns), apply", "not values"),
    "rotary scores unscaled": ("Attention", " / self.size**0.5", "", "not scaled"),
    "mask not passed down": ("Block", "turns, mask)\n        return", "turns, None)\n        return", "`mask` never"),
    "no causal mask": ("Transformer", "block(x, turns, mask)", "block(x, turns, None)", "causal mask"),
    "mask shows one word ahead": ("Transformer", ".triu(1)", ".triu(2)", "later word"),
}
WITH_MASKS_INSIDE = {
    "no super().__init__()": (
        "Scorer",
        "    def forward",
        "    def __init__(self): self.n = 1\n    def forward",
        "super()",
    ),
    "class unscaled": ("Scorer", " / Q.size(-1) ** 0.5", "", "not scaled"),
    "stack forgets the future": ("Writer", " | get_future_mask(dec_inputs)", "", "causal mask"),
    "classifier pools its padding": ("Sentiment", "[:, 0]", ".mean(1)", "the pooling does not"),
    "misspelt layer": ("ReadStep", "self.net(self", "self.nets(self", "AttributeError"),
    "encoder reads the target": ("Seq2Seq", "self.reader(enc_inputs)", "self.reader(dec_inputs)", "changed nothing"),
    "classifier pools the batch": ("Sentiment", "[:, 0]", ".mean(0)[:2]", "another sentence"),
}
BUGS = [
    pytest.param(version, *bug, id=name)
    for version, bugs in [
        ("lessons", IN_THE_LESSONS),
        ("course", IN_THE_COURSE),
        ("fused", IN_THE_FUSED),
        ("torch_conventions", IN_THE_TORCH_STYLE),
        ("gpt", IN_THE_GPT),
        ("llama", IN_THE_LLAMA),
        ("masks_inside", WITH_MASKS_INSIDE),
    ]
    for name, bug in bugs.items()
]


@pytest.mark.parametrize("version, name, old, new, diagnosis", BUGS)
@pytest.mark.slow
def test_a_bug_is_diagnosed_and_only_its_own_piece_is_blamed(tmp_path, version, name, old, new, diagnosis):
    file = edit(copy_of(version, tmp_path), name, old, new)
    results = by_name(tmp_path)
    assert pieces_with(results, "wrong", "unwritten") == [name], [
        (one.name, one.verdict, one.message) for one in results.values() if one.verdict in ("wrong", "unchecked")
    ]
    assert diagnosis in results[name].message
    assert f"{file.name}:" in results[name].message


def test_a_bug_is_found_in_a_piece_built_on_another_buggy_one_if_that_cannot_explain_it(tmp_path):
    edit(copy_of("lessons", tmp_path), "attention", SCALE, "")
    edit(tmp_path, MHA, "x = x.transpose(1, 2)", "pass")
    edit(tmp_path, "Encoder", "clones(layer, N)", "nn.ModuleList([layer] * N)")
    edit(tmp_path, "DecoderLayer", "self.sublayer[2](x, self.feed_forward)", "self.feed_forward(x)")
    results = results_for(tmp_path)
    assert pieces_with(results, "wrong") == ["attention", MHA, "Encoder", "DecoderLayer"]
    assert results["EncoderLayer"].verdict == "ok" and "only its own wiring" in results["EncoderLayer"].message


def test_a_file_is_not_blamed_for_the_buggy_sibling_that_it_imports(tmp_path):
    edit(copy_of("lessons", tmp_path), "LayerNorm", "dim=-1", "dim=1")
    results = results_for(tmp_path / "dm03_encoder_sublayer.py")
    assert [(piece, result.verdict) for piece, result in results.items()] == [("SublayerConnection", "ok")]
    assert "its norm differs" in results["SublayerConnection"].message
