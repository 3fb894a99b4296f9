"""Correct code in other styles is recognised, and workable choices are `differs`, not `wrong`."""

import pytest
from homework_samples import IMPORTS, TAUGHT, by_name, check_text, copy_of, edit, pieces_with, results_for, source_of

from dm_labs.homework.pieces import LESSONS_FOLDER

FILL = "torch.finfo(scores.dtype).min"


def test_the_lessons_are_all_ok_with_nothing_to_add():
    results = results_for(LESSONS_FOLDER)
    assert [(result.piece, result.verdict, result.message) for result in results.values()] == [
        (name, "ok", "") for name in TAUGHT
    ]


@pytest.mark.parametrize(
    "version, pieces", [("course", 16), ("fused", 5), ("torch_conventions", 8), ("fixed_sizes", 4)]
)
def test_every_piece_of_a_correct_version_is_checked_and_passes(tmp_path, version, pieces):
    results = results_for(copy_of(version, tmp_path))
    assert len(pieces_with(results, "ok", "differs")) == len(results) == pieces, results


def test_the_courses_choices_are_noted_once_each_on_the_piece_that_makes_them(tmp_path):
    results = results_for(copy_of("course", tmp_path))
    assert {piece: results[piece].message for piece in pieces_with(results, "differs")}.keys() == {
        "Embedding",
        "attention",
        "LayerNorm",
        "EncoderDecoder",
        "make_model",
    }
    assert "oversized" in results["Embedding"].message
    assert "-1e9" in results["attention"].message and "looks at all" in results["attention"].message
    assert "n - 1" in results["LayerNorm"].message
    assert "does not reach every dropout" in results["make_model"].message


@pytest.mark.parametrize(
    "piece, old, new, note",
    [
        ("attention", FILL, "-1e9", "-1e9"),
        ("attention", ".masked_fill(hidden, 0.0)", "", "looks at all"),
        ("LayerNorm", "torch.rsqrt(variance + self.eps)", "(variance.sqrt() + self.eps) ** -1", "NaN gradient"),
        ("SublayerConnection", "self.norm(x + self.dropout(sublayer(x)))", "x + self.norm(sublayer(x))", "norm(f(x))"),
        ("Embedding", "self.look_up(x)", "self.look_up(x % self.vocab_size)", "outside a vocabulary"),
        ("Encoder", "self.norm(x)", "x", "no final norm"),
        ("Generator", "F.log_softmax(scores, dim=-1)", "scores", "raw scores"),
    ],
)
def test_a_workable_choice_differs(tmp_path, piece, old, new, note):
    edit(copy_of("lessons", tmp_path), piece, old, new)
    results = results_for(tmp_path)
    assert pieces_with(results, "differs", "wrong", "unchecked") == [piece]
    assert results[piece].verdict == "differs" and note in results[piece].message


def test_a_layer_handed_in_alone_is_checked_with_the_lessons_parts(tmp_path):
    imports = "from dm02_encoder_element import clones\nfrom dm03_encoder_sublayer import SublayerConnection\n"
    results = check_text(tmp_path, IMPORTS + imports + source_of(6, "DecoderLayer") + source_of(9, "EncoderDecoder"))
    assert pieces_with(results, "ok") == list(results) == ["DecoderLayer", "EncoderDecoder"]


def test_positions_that_take_ids_and_return_the_table_are_judged(tmp_path):
    text = IMPORTS + source_of(1, "PositionEncoding").replace("x.size(1)", "x.view(len(x), x.shape[1]).size(1)")
    text = text.replace("self.dropout(x + self.pe[:, :length])", "self.pe[0, :length]")
    text += "PositionEncoding(8)(torch.ones(2, 5).long())\n"
    assert check_text(tmp_path, text)["PositionEncoding"].verdict == "differs"
    assert check_text(tmp_path, text.replace("torch.cos", "torch.sin"))["PositionEncoding"].verdict == "wrong"


def test_a_mask_named_after_both_sides_is_not_taken_for_the_targets(tmp_path):
    edit(copy_of("lessons", tmp_path), "DecoderLayer", "source_mask", "dec_to_enc_mask")
    edit(tmp_path, "DecoderLayer", "target_mask", "own_mask")
    assert pieces_with(results_for(tmp_path), "ok") == list(TAUGHT)


@pytest.mark.parametrize(
    "version, pieces",
    [
        (
            "gpt",
            "Looker:attention Lookers:MultiHeadAttention Thinker:FeedForward Storey:CausalLayer Poet:LanguageModel",
        ),
        (
            "llama",
            "Attention:MultiHeadAttention Block:CausalLayer Transformer:LanguageModel RMSNorm:RMSNorm MLP:SwiGLU "
            "apply_rope:RotaryPositions",
        ),
        (
            "masks_inside",
            "Embedder:Embedding get_pad_mask:padding_mask get_future_mask:subsequent_mask Scorer:attention "
            "MutliHead:MultiHeadAttention Net:FeedForward ReadStep:EncoderLayer Reader:Encoder Sentiment:Encoder "
            "WriteStep:DecoderLayer Writer:Decoder Seq2Seq:EncoderDecoder",
        ),
    ],
)
def test_pieces_under_other_names_are_recognised_by_what_they_hold(tmp_path, version, pieces):
    results = by_name(copy_of(version, tmp_path)).values()
    passed = [f"{result.name}:{result.piece}" for result in results if result.verdict in ("ok", "differs")]
    assert passed == pieces.split()


def test_the_projects_classes_pass():
    results = by_name(LESSONS_FOLDER / "dm_projects")
    unknown = "BertClassifier Centred Forecaster GRUTranslator LoRALinear MeanPooling NoResidual".split()
    unknown += ["OldPatchEmbedding", "Recurrent"]
    assert sorted(pieces_with(results, "unchecked")) == unknown and not pieces_with(results, "wrong", "unwritten")
    assert [results[name].piece for name in ("GPT", "Llama", "SwiGLU")] == ["LanguageModel", "LanguageModel", "SwiGLU"]


OTHER_MODELS = """
class Encoder(nn.Module):
    def __init__(self, vocab_size, hidden):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(vocab_size, hidden), nn.GRU(hidden, hidden)
    def forward(self, x):
        return self.rnn(self.embed(x))
class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    def forward(self, x):
        return self.net(x)
"""


def test_models_that_are_no_transformers_are_listed_and_not_judged(tmp_path):
    results = check_text(tmp_path, IMPORTS + OTHER_MODELS)
    assert [(result.name, "did not recognise" in result.message) for result in results.values()] == [
        ("Encoder", True),
        ("Digits", True),
    ]


@pytest.mark.parametrize("size, verdict", [("recipe.colour", "ok"), ("recipe.colour.size", "unchecked")])
def test_an_unusual_field_gets_a_size_and_a_crash_under_it_is_not_the_students_bug(tmp_path, size, verdict):
    text = source_of(2, "LayerNorm").replace("features: int", "recipe").replace("(features)", f"({size})")
    assert check_text(tmp_path, IMPORTS + text)["LayerNorm"].verdict == verdict


@pytest.mark.parametrize(
    "old, new, verdict", [("", "", "differs"), ("(source_x), source_mask", "(source_x), None", "wrong")]
)
def test_a_model_with_encode_and_decode_but_no_forward_is_judged(tmp_path, old, new, verdict):
    text = IMPORTS + source_of(9, "EncoderDecoder").replace("def forward", "def score").replace(old, new)
    assert check_text(tmp_path, text)["EncoderDecoder"].verdict == verdict


def test_a_layer_is_not_blamed_for_the_add_and_norm_of_a_buggy_part(tmp_path):
    edit(copy_of("lessons", tmp_path), "FeedForward", "self.dropout = ", "self.norm = nn.LayerNorm(d_model); _ = ")
    edit(tmp_path, "FeedForward", "self.linear2(self.dropout(hidden))", "self.norm(x + self.linear2(hidden).flip(1))")
    edit(tmp_path, "EncoderLayer", "self.sublayer[1](x, self.feed_forward)", "self.feed_forward(x)")
    assert pieces_with(results_for(tmp_path), "wrong") == ["FeedForward"]


def test_a_signature_that_cannot_be_understood_is_unchecked(tmp_path):
    text = source_of(2, "LayerNorm").replace("features: int,", "features, registry,")
    result = check_text(tmp_path, IMPORTS + text.replace("= eps", "= registry.colour"))["LayerNorm"]
    assert result.verdict == "unchecked" and "registry" in result.message


def test_attention_that_takes_the_length_first_is_not_called_wrong(tmp_path):
    edit(copy_of("fixed_sizes", tmp_path), "MultiHeadAttention", ", batch_first=True", "")
    results = results_for(tmp_path)
    assert not pieces_with(results, "wrong")
    assert "batch_first" in results["MultiHeadAttention"].message


@pytest.mark.parametrize("name", ["pad", "is_pad", "ignore", "m"])
def test_a_mask_may_have_any_name(tmp_path, name):
    layer = """
class Step(nn.Module):
    def __init__(self, d_model, heads):
        super().__init__()
        self.look = nn.MultiheadAttention(d_model, heads, batch_first=True)
        self.a, self.b = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.net = nn.Sequential(nn.Linear(d_model, 9), nn.ReLU(), nn.Linear(9, d_model))
    def forward(self, x, NAME):
        x = self.a(x + self.look(x, x, x, key_padding_mask=NAME)[0])
        return self.b(x + self.net(x))
"""
    assert check_text(tmp_path, IMPORTS + layer.replace("NAME", name))["EncoderLayer"].verdict == "differs"


@pytest.mark.parametrize(
    "version, edits",
    [
        ("gpt", [("Poet", "self, n_layer=4", "self"), ("Looker", "class Looker", "n_layer = 4\nclass Looker")]),
        ("fused", [("EncoderLayer", "ff_dim", "ffn")]),
        ("lessons", [("Encoder", "self.layers = clones(layer,", "self.one = layer; self.layers = clones(self.one,")]),
    ],
)
def test_a_depth_in_a_global_a_size_named_like_a_part_and_a_kept_template_are_no_bugs(tmp_path, version, edits):
    copy_of(version, tmp_path)
    for change in edits:
        edit(tmp_path, *change)
    results = by_name(tmp_path)
    assert not pieces_with(results, "wrong") and results[edits[0][0]].verdict in ("ok", "differs")


def test_attention_for_equal_lengths_is_enough_where_there_is_no_decoder(tmp_path):
    edit(copy_of("masks_inside", tmp_path), "MutliHead", "*x.shape[:2], self", "*Q.shape[:2], self")
    file = tmp_path / "masks_inside.py"
    file.write_text(file.read_text().split("class WriteStep")[0])
    assert by_name(tmp_path)["MutliHead"].verdict == "differs"


def test_a_size_that_is_written_into_the_code_is_read_from_the_weights(tmp_path):
    text = source_of(2, "LayerNorm").replace("features: int, ", "").replace("(features)", "(20)")
    assert check_text(tmp_path, IMPORTS + text)["LayerNorm"].verdict == "ok"
    assert check_text(tmp_path, IMPORTS + text.replace("torch.rsqrt", "torch.sqrt"))["LayerNorm"].verdict == "wrong"


def test_a_block_is_not_blamed_for_the_causal_mask_that_its_attention_dropped(tmp_path):
    edit(copy_of("gpt", tmp_path), "Looker", "fit = fit.masked_fill", "fit.masked_fill")
    edit(tmp_path, "Looker", "k.size(-1) ** 0.5", "1")
    assert pieces_with(by_name(tmp_path), "wrong") == ["Looker"]
