"""A verdict rests on the student's real code, and a crash on an input that we guessed is not their bug."""

from pathlib import Path

import pytest
import torch
from homework_samples import IMPORTS, by_name, copy_of, edit, pieces_with, results_for, source_of

from dm_labs.homework.pieces import LESSONS_FOLDER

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
    "no padding mask": (classifier(mask=""), "differs", "cannot hide padding"),
    "no positions": (classifier(positions=""), "wrong", "`place` has no effect"),
    "an ablation": (classifier("ReviewsNoPos", positions=""), "differs", "on purpose"),
    "positions of the batch": (
        classifier(positions=" + self.place(torch.arange(len(x)))[:, None]"),
        "wrong",
        "twice in",
    ),
    "pictures": (PICTURES, "ok", ""),
    "pictures, mixed": (PICTURES.replace(", batch_first=True", ""), "wrong", "batch_first"),
    "pictures of five colours": (ODD_PICTURES, "ok", ""),
    "those pictures, from the script": (ODD_PICTURES + DEMO, "ok", ""),
    "those pictures, mixed": (ODD_PICTURES.replace(", batch_first=True", "") + DEMO, "wrong", "batch_first"),
    "a series": (SERIES, "ok", ""),
    "silu with no gate": (module("FeedForward", NETWORK, "return self.net(x)", "d"), "ok", ""),
    "a config that cannot be guessed": (BY_CONFIG, "unchecked", "piece = FeedForward(options=...)"),
    "that config, from the script": (
        BY_CONFIG + "FeedForward(type('C', (), dict(sizes=type('S', (), dict(inner=16)))))",
        "ok",
        "",
    ),
    "a pair as input": (PAIR, "unchecked", "the checker chose"),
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
    assert pieces_with(results, "wrong") == ["Block"] and "only its own wiring" in results["Transformer"].message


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
def test_a_bug_that_forward_alone_does_not_show(tmp_path, piece, old, new, said):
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


def test_names_that_tell_nothing_are_unchecked_until_the_student_adds_a_call(tmp_path):
    file = copy_of("own_names", tmp_path) / "own_names.py"
    results = by_name(tmp_path)
    assert pieces_with(results, "unchecked", "wrong") == ["MultiHeadAttention", "FeedForward"]
    assert (
        "\n    piece = FeedForward(zhongjian=48, weidu=80)\n    piece(shuru=torch.randn("
        in results["FeedForward"].message
    )
    calls = "x = torch.randn(2, 5, 12)\nFeedForward(20, 12)(x)\nattn = MultiHeadAttention(4, 12)\nattn(x, x, x)\n"
    calls += "DecoderLayer(12, attn, attn, FeedForward(20, 12))(x, x, None, None)\n"
    file.write_text(file.read_text() + calls)
    assert not pieces_with(by_name(tmp_path), "unchecked", "wrong")


@pytest.mark.parametrize(
    "version, name, old, new, call",
    [
        ("gpt", "Looker", "self.past[:n, :n]", "self.past", "Looker(8)(torch.randn(2, 5, 96))"),
        (
            "masks_inside",
            "MutliHead",
            "*x.shape[:2], self",
            "*Q.shape[:2], self",
            "q, k = torch.randn(2, 3, 8), torch.randn(2, 5, 8)\n"
            "MutliHead({'heads': 2, 'd_model': 8})(q, k, k, torch.zeros(2, 3, 5).bool())",
        ),
    ],
)
def test_a_crash_is_unchecked_on_our_input_and_wrong_on_the_students(tmp_path, version, name, old, new, call):
    file = edit(copy_of(version, tmp_path), name, old, new)
    file.write_text(file.read_text().replace('len(set(open("poems.txt").read()))', "40"))
    results = by_name(tmp_path)
    assert results[name].verdict == "unchecked" and not pieces_with(results, "wrong")
    file.write_text(f"{file.read_text()}{call}\n")
    results = by_name(tmp_path)
    assert pieces_with(results, "wrong") == [name] and "in the call at" in results[name].message


def test_a_crash_in_a_demo_is_not_blamed_on_the_part_that_was_handed_bad_arguments(tmp_path):
    copy_of("lessons", tmp_path, demos=True)
    edit(tmp_path, "DecoderLayer", "(x, encoder_output, encoder_output, source_mask)", "(x, x, x, source_mask)")
    assert pieces_with(results_for(tmp_path), "wrong", "unchecked") == ["DecoderLayer"]


def test_a_demo_that_lacks_what_an_earlier_line_failed_to_set_proves_nothing(tmp_path):
    demo = "width = 3\nwidth = int(open('absent.txt').read())\nLayerNorm(8)(torch.ones(2, 4, width))\n"
    (tmp_path / "hw.py").write_text(IMPORTS + source_of(2, "LayerNorm") + demo)
    assert not pieces_with(results_for(tmp_path), "wrong")


@pytest.mark.parametrize("error", ["RuntimeError", "TypeError", "AttributeError", "ValueError"])
def test_the_text_of_an_error_decides_nothing(tmp_path, error):
    text = "missing 1 required positional argument; name 'x' is not defined; module 'torch' has no attribute"
    body = f"return x + fail({error}({text!r}))"
    helper = "def fail(error):\n    return (_ for _ in ()).throw(error)\n"
    (tmp_path / "hw.py").write_text(IMPORTS + helper + module("LayerNorm", "pass", body, "features"))
    assert results_for(tmp_path)["LayerNorm"].verdict == "unchecked"


def test_the_layers_above_a_crashing_attention_are_judged_by_their_wiring(tmp_path):
    edit(copy_of("lessons", tmp_path), "MultiHeadAttention", "self.out_proj(", "self.out_prog(")
    edit(tmp_path, "DecoderLayer", "self.sublayer[2](x, self.feed_forward)", "self.feed_forward(x)")
    results = results_for(tmp_path)
    assert pieces_with(results, "wrong") == ["MultiHeadAttention", "DecoderLayer"]
    assert "residual" in results["DecoderLayer"].message and not pieces_with(results, "unchecked")


def test_no_class_of_ours_stands_in_for_an_import_that_failed(tmp_path):
    imports = "from models.layers import LayerNorm\n"
    (tmp_path / "hw.py").write_text(IMPORTS + imports + source_of(3, "SublayerConnection"))
    result = results_for(tmp_path)["SublayerConnection"]
    assert result.verdict == "unchecked" and "No module named 'models'" in result.message


def test_a_classifier_of_one_attention_is_a_model_and_gets_ids(tmp_path):
    built = "self.word, self.place = nn.Embedding(vocab, d_model), nn.Embedding(64, d_model); "
    built += "self.look, self.out = nn.MultiheadAttention(d_model, heads, batch_first=True), nn.Linear(d_model, 2)"
    body = "x = self.word(x) + self.place(torch.arange(x.size(1))); return self.out(self.look(x, x, x)[0].mean(1))"
    (tmp_path / "hw.py").write_text(IMPORTS + module("Reviews", built, body, "vocab, d_model, heads"))
    result = by_name(tmp_path)["Reviews"]
    assert (result.piece, result.verdict) == ("Encoder", "differs")


@pytest.mark.parametrize("interleaved, said", [("True", "pairs neighbours"), ("False", "pairs the two halves")])
def test_rotary_positions_say_which_features_they_pair(tmp_path, interleaved, said):
    project = (LESSONS_FOLDER / "dm_projects" / "p5_llama.py").read_text(encoding="utf-8")
    text = project[project.index("class RotaryPositions") : project.index("class GroupedQueryAttention")]
    (tmp_path / "hw.py").write_text(IMPORTS + text.replace("bool = False", f"bool = {interleaved}"), encoding="utf-8")
    result = results_for(tmp_path)["RotaryPositions"]
    assert result.verdict == "ok" and said in result.message


@pytest.mark.parametrize("learnt", [False, True])
def test_positions_taken_from_the_batch_index_are_blamed_on_the_piece_that_adds_them(tmp_path, learnt):
    edit(copy_of("lessons", tmp_path), "PositionEncoding", "self.pe[:, :length]", "self.pe[0, : len(x), None]")
    if learnt:
        edit(
            tmp_path,
            "PositionEncoding",
            'self.register_buffer("pe", pe.unsqueeze(0))',
            "self.pe = nn.Parameter(pe[None])",
        )
    results = results_for(tmp_path)
    assert pieces_with(results, "wrong") == ["PositionEncoding"] and "batch axis" in results["PositionEncoding"].message


def test_a_method_that_decodes_without_the_causal_mask_is_wrong(tmp_path):
    method = "    def write(self, tokens):\n        x = self.table(tokens)\n"
    method += "        turns = torch.arange(x.size(1))[:, None] * self.speeds\n"
    method += "        for block in self.blocks:\n            x = block(x, turns, None)\n        return x\n"
    file = copy_of("llama", tmp_path) / "llama.py"
    file.write_text(file.read_text() + method)
    result = by_name(tmp_path)["Transformer"]
    assert result.verdict == "wrong" and "`write` runs the decoder without" in result.message


def test_a_piece_is_not_blamed_for_what_a_unit_test_did_to_its_object(tmp_path):
    test = "norm = LayerNorm(8)\nnorm.eps = 100\nnorm(torch.ones(2, 4, 8))\n"
    (tmp_path / "hw.py").write_text(IMPORTS + source_of(2, "LayerNorm") + test)
    assert results_for(tmp_path)["LayerNorm"].verdict == "ok"


def test_a_shared_norm_does_not_hide_a_missing_causal_mask(tmp_path):
    edit(copy_of("llama", tmp_path), "Block", "self.second(x)", "self.first(x)")
    edit(tmp_path, "Transformer", "block(x, turns, mask)", "block(x, turns, None)")
    assert pieces_with(by_name(tmp_path), "wrong") == ["Block", "Transformer"]


def test_one_result_that_is_computed_twice_is_no_shared_layer(tmp_path):
    edit(copy_of("llama", tmp_path), "MLP", "F.silu(self.w1(x))", "F.silu((self.w1(x) + self.w1(x)) / 2)")
    assert not pieces_with(by_name(tmp_path), "wrong", "unchecked")


def test_positions_that_are_built_and_never_added_are_wrong(tmp_path):
    built = f"self.positions, self.layers = PositionEncoding(d_model), nn.ModuleList([{LAYER}])"
    encoder = module("Encoder", built, "return self.layers[0](x)")
    (tmp_path / "hw.py").write_text(IMPORTS + source_of(1, "PositionEncoding") + encoder)
    result = results_for(tmp_path)["Encoder"]
    assert result.verdict == "wrong" and "`positions` has no effect" in result.message


@pytest.mark.parametrize("line", ["x.to(f'cuda:{0}')", "torch.cuda.FloatTensor(1)", "open('absent.txt')"])
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_crash_in_the_students_call_is_no_bug_if_this_machine_lacks_something(tmp_path, line):
    text = module("LayerNorm", "pass", f"{line}; return x", "features") + "LayerNorm(8)(torch.ones(2, 4, 8))\n"
    (tmp_path / "hw.py").write_text(IMPORTS + text)
    assert results_for(tmp_path)["LayerNorm"].verdict == "unchecked"


TERSE = """
class Attn(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.n = c["heads"]
        self.wq, self.wk, self.wv, self.wo = (nn.Linear(c["width"], c["width"]) for _ in range(4))

    def forward(self, a, b, hide=None):
        q, k, v = (t.view(*t.shape[:2], self.n, -1).transpose(1, 2) for t in (self.wq(a), self.wk(b), self.wv(b)))
        s = q @ k.transpose(2, 3) / q.size(-1) ** 0.5
        s = s if hide is None else s.masked_fill(hide, -1e9)
        return self.wo((s.softmax(-1) @ v).transpose(1, 2).flatten(2))
"""


@pytest.mark.parametrize("call", ["", "x = torch.randn(2, 4, 8)\nAttn({'heads': 2, 'width': 8})(x, x)\n"])
def test_an_attention_with_names_that_tell_nothing_is_not_called_wrong(tmp_path, call):
    (tmp_path / "hw.py").write_text(IMPORTS + TERSE + call)
    assert by_name(tmp_path)["Attn"].verdict == "differs"
    (tmp_path / "hw.py").write_text(IMPORTS + TERSE.replace("-1e9", "1e-9") + call)
    assert "hugely negative" in by_name(tmp_path)["Attn"].message


def test_a_models_own_mask_that_is_upside_down_is_named(tmp_path):
    edit(copy_of("masks_inside", tmp_path), "Reader", "get_pad_mask(enc", "~get_pad_mask(enc")
    results = by_name(tmp_path)
    assert pieces_with(results, "wrong") == ["Reader"] and "upside down" in results["Reader"].message


def test_a_mask_that_cannot_be_followed_is_not_called_ignored(tmp_path):
    text = TERSE.replace("hide", "mask").replace("s.masked_fill(mask, -1e9)", "s + torch.tensor(mask.tolist()) * -1e9")
    (tmp_path / "hw.py").write_text(IMPORTS + text)
    assert by_name(tmp_path)["Attn"].verdict == "unchecked"
