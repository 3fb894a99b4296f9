"""A verdict rests on the student's real code, and a crash on an input that we guessed is not their fault."""

from pathlib import Path

import pytest
from homework_samples import IMPORTS, by_name, copy_of, edit, pieces_with, results_for, source_of

SCRIPTS = Path(__file__).parent / "scripts"
LAYER = "nn.TransformerEncoderLayer(d_model, heads, 32, batch_first=True)"


def module(name, built, body, takes="d_model, heads", given="x"):
    start = f"class {name}(nn.Module):\n    def __init__(self, {takes}):\n        super().__init__()\n"
    return f"{start}        {built}\n    def forward(self, {given}):\n        {body}\n"


def classifier(name="Reviews", positions=" + self.place(torch.arange(x.size(1)))", mask="src_key_padding_mask=x == 0"):
    built = "self.word, self.place = nn.Embedding(vocab, d_model), nn.Embedding(64, d_model); "
    built += f"self.layers, self.out = nn.ModuleList([{LAYER}]), nn.Linear(d_model, 2)"
    return module(
        name, built, f"return self.out(self.layers[0](self.word(x){positions}, {mask})[:, 0])", "vocab, d_model, heads"
    )


def other_input(first, inside):
    built = f"self.first, self.layers, self.out = {first}, nn.ModuleList([{LAYER}]), nn.Linear(d_model, 4)"
    return module("Model", built, f"return self.out(self.layers[0]({inside}).mean(1))")


PICTURES = other_input("nn.Conv2d(3, d_model, 4, 4)", "self.first(x).flatten(2).mT")
ODD_PICTURES = other_input("nn.Conv2d(5, d_model, 4, 4)", "self.first(x).flatten(2).mT")
DEMO = "if __name__ == '__main__':\n    Model(8, 2)(torch.ones(1, 5, 12, 20)).sum().backward()\n    while True: pass\n"
SERIES = other_input("nn.Linear(7, d_model)", "self.first(x)")
NETWORK = "self.net = nn.Sequential(nn.Linear(d, 9), nn.SiLU(), nn.Linear(9, 9), nn.SiLU(), nn.Linear(9, d))"
BY_CONFIG = module("FeedForward", f"d = options.sizes.inner; {NETWORK}", "return self.net(x)", "options")
PAIR = module(
    "SelfAttention",
    "self.att = nn.MultiheadAttention(d_model, heads, batch_first=True)",
    "x, keep = x; b, n, d = x.shape; return self.att(x, x, x, ~keep)[0]",
)
ON_SCORES = source_of(2, "attention").replace("weights = F.softmax(scores, dim=-1).masked_fill(hidden, 0.0)", "WEIGHTS")
CASES = {
    "a classifier": (classifier(), "ok", ""),
    "a classifier named GPT": (classifier("ReviewGPT"), "ok", ""),
    "no padding mask": (classifier(mask=""), "differs", "can change answers: padding changes"),
    "no positions": (classifier(positions=""), "wrong", "no positions"),
    "an ablation": (classifier("ReviewsNoPos", positions=""), "differs", "on purpose"),
    "positions of the batch": (
        classifier(positions=" + self.place(torch.arange(len(x)))[:, None]"),
        "wrong",
        "twice in",
    ),
    "pictures": (PICTURES, "ok", ""),
    "pictures, mixed": (PICTURES.replace(", batch_first=True", ""), "wrong", "batch_first"),
    "pictures that cannot be guessed": (ODD_PICTURES, "unchecked", "could not be run"),
    "those pictures, from the script": (ODD_PICTURES + DEMO, "ok", ""),
    "those pictures, mixed": (ODD_PICTURES.replace(", batch_first=True", "") + DEMO, "wrong", "batch_first"),
    "a series": (SERIES, "ok", ""),
    "silu with no gate": (module("FeedForward", NETWORK, "return self.net(x)", "d"), "ok", ""),
    "a config that cannot be guessed": (BY_CONFIG, "unchecked", "cannot tell what to give it"),
    "that config, from the script": (
        BY_CONFIG + "FeedForward(type('C', (), dict(sizes=type('S', (), dict(inner=16)))))",
        "ok",
        "",
    ),
    "a pair as input": (PAIR, "unchecked", "could not be run"),
    "dropout on the scores": (
        ON_SCORES.replace("WEIGHTS", "weights = (dropout(scores) if dropout else scores).softmax(-1); dropout = None"),
        "wrong",
        "in train mode",
    ),
    "a mask times -inf": (
        source_of(2, "attention").replace(".masked_fill(hidden, lowest)", " + hidden * -math.inf"),
        "wrong",
        "0 * -inf",
    ),
}


@pytest.mark.parametrize("text, verdict, said", CASES.values(), ids=CASES)
def test_one_piece(tmp_path, text, verdict, said):
    (tmp_path / "hw.py").write_text(IMPORTS + text)
    (result,) = results_for(tmp_path).values()
    assert result.verdict == verdict and said in result.message, result
    assert result.changes_answers == (verdict == "differs")


def test_a_translator_on_nn_transformer_is_judged(tmp_path):
    text = (SCRIPTS / "translator.py").read_text().replace("nn.Transformer(16, 2, 1, 1", "nn.Transformer(16, 2, 2, 1")
    (tmp_path / "hw.py").write_text(text.split("rows = ")[0])
    assert by_name(tmp_path)["Translator"].verdict in ("ok", "differs")


def test_a_leak_is_not_hidden_by_an_attention_that_could_not_be_judged(tmp_path):
    edit(
        copy_of("llama", tmp_path), "Attention", "def forward(self, x, turns, mask", "def forward(self, x, turns, *mask"
    )
    edit(tmp_path, "Attention", "        q, k = apply", "        mask = None\n        q, k = apply")
    results = by_name(tmp_path)
    assert results["Block"].verdict != "ok" != results["Transformer"].verdict and pieces_with(results, "wrong")


@pytest.mark.parametrize(
    "piece, old, new, said",
    [
        (
            "EncoderDecoder",
            "self.encode(source_x, source_mask)",
            "self.encoder(2 * self.source_embed(source_x), source_mask)",
            "other numbers",
        ),
        (
            "SublayerConnection",
            "return self.norm(x + self.dropout(sublayer(x)))",
            "x += sublayer(x); return self.norm(x)",
            "",
        ),
    ],
)
def test_a_fault_that_forward_alone_does_not_show(tmp_path, piece, old, new, said):
    edit(copy_of("lessons", tmp_path), piece, old, new)
    results = results_for(tmp_path)
    assert pieces_with(results, "wrong")[0] == piece and said in results[piece].message


def test_embeddings_may_be_tied_and_a_harmless_note_says_so(tmp_path):
    edit(
        copy_of("lessons", tmp_path),
        "make_model",
        "    return model",
        "    model.target_embed = model.source_embed\n    return model",
    )
    edit(tmp_path, "attention", "torch.finfo(scores.dtype).min", "-1e9")
    results = results_for(tmp_path)
    assert not pieces_with(results, "wrong", "unchecked")
    assert results["attention"].message.startswith("harmless: ") and not results["attention"].changes_answers


TWO_CALLS = """
class MultiHeadedAttention(nn.Module):
    def __init__(self, d_model, heads):
        super().__init__()
        self.q, self.k = nn.Linear(d_model, d_model), nn.Linear(d_model, d_model)

    def init_keys(self, key):
        self.keys = self.k(key)

    def forward(self, query, mask=None):
        return (self.q(query) @ self.keys.transpose(-2, -1)).softmax(-1) @ self.keys
"""
TERSE_CONFIG = """
class FeedForward(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.up, self.down = nn.Linear(config.C, 4 * config.C), nn.Linear(4 * config.C, config.C)

    def forward(self, x):
        return self.down(self.up(x).relu())

C = 20
"""
NO_CAUSAL_MASK = f"""
class Transformer(nn.Module):
    def __init__(self, vocab_size, d_model, heads):
        super().__init__()
        self.embed, self.places = nn.Embedding(vocab_size, d_model), nn.Embedding(99, d_model)
        self.layers = nn.ModuleList([{LAYER}])
        self.out = nn.Linear(d_model, vocab_size)

    def forward(self, tokens):
        x = self.embed(tokens) + self.places.weight[: tokens.size(1)]
        for layer in self.layers:
            x = layer(x)
        return self.out(x)
"""


@pytest.mark.parametrize(
    "text, verdict, said",
    [(TWO_CALLS, "unchecked", "keys"), (TERSE_CONFIG, "ok", ""), (NO_CAUSAL_MASK, "differs", "sees the later ones")],
)
def test_an_unusual_piece_is_neither_blamed_nor_passed_unseen(tmp_path, text, verdict, said):
    (tmp_path / "hw.py").write_text(IMPORTS + text)
    (result,) = by_name(tmp_path).values()
    assert result.verdict == verdict and said in result.message
