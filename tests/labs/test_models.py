import pytest
import torch
import torch.nn as nn
from lab_helpers import LABS, untrained

from dm02_encoder_element import LayerNorm, MultiHeadAttention, padding_mask
from dm_labs.models import variants
from dm_labs.models.attention import Attention
from dm_labs.models.fast import CheapDropout, make_fast
from dm_labs.models.networks import gelu_tanh, make_translator
from dm_labs.settings.config import ModelConfig
from dm_labs.system.hardware import computing_in
from dm_labs.tasks.lab import Item
from dm_labs.tasks.losses import TrainingLoss
from dm_labs.tasks.ngrams import common_runs
from dm_labs.tasks.plotting import attention_maps
from dm_projects.p3_sentiment import MeanPooling
from dm_projects.p5_llama import GroupedQueryAttention, SwiGLU

DESIGNS = [
    dict(norm="pre", activation="relu", positions="rotary"),
    dict(norm="post", activation="gelu", positions="sinusoidal"),
    dict(norm="pre", activation="swiglu", positions="learned"),
]


def loss_and_gradients(task, batch, smoothing=0.1):
    task.zero_grad()
    loss = TrainingLoss(task, smoothing)(batch)[0]
    loss.backward()
    return torch.cat([loss.view(1), *(parameter.grad.flatten() for parameter in task.parameters())])


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("lab", LABS)
def test_fused_equals_plain_in_outputs_and_gradients(lab, design):
    task, examples, _ = untrained(lab, layers=2, **design)
    batch = task.batches(task.encode(examples), 400)[0]
    names, logits, plain = list(task.state_dict()), task.logits(batch)[0], loss_and_gradients(task, batch)
    attentions = [module for module in task.modules() if isinstance(module, Attention)]
    assert LayerNorm in map(type, task.modules()) and {attn.fused for attn in attentions} == {False}
    task.use_fast_path()
    assert LayerNorm not in map(type, task.modules()) and {attn.fused for attn in attentions} == {True}
    assert list(task.state_dict()) == names
    assert torch.allclose(task.logits(batch)[0], logits, atol=1e-4)
    assert (loss_and_gradients(task, batch) - plain).abs().max() < 1e-5 * plain.abs().max()


def test_the_fast_path_keeps_the_same_parameters_and_draws_no_random_number():
    task = untrained("translate")[0]
    parameters, state = list(task.parameters()), torch.get_rng_state()
    task.use_fast_path()
    assert list(map(id, task.parameters())) == list(map(id, parameters)) and torch.get_rng_state().equal(state)
    assert not any(module.training for module in task.modules())


def test_plotting_leaves_a_fast_model_as_it_was():
    task = untrained("translate")[0]
    plain = attention_maps(task, "the red duck")["decoder.src_attn"][0]
    task.use_fast_path()
    modules = list(task.modules())
    assert torch.allclose(attention_maps(task, "the red duck")["decoder.src_attn"][0], plain, atol=1e-5)
    assert list(task.modules()) == modules and all(one.fused for one in modules if isinstance(one, Attention))


@pytest.mark.parametrize("lab", LABS)
def test_in_bfloat16_the_fast_path_gives_nearly_the_float32_gradients(lab):
    task, examples, _ = untrained(lab, layers=2)
    batch = task.batches(task.encode(examples), 400)[0]
    exact = loss_and_gradients(task, batch, 0.0)[1:]
    task.use_fast_path()
    task.zero_grad()
    with computing_in("bfloat16", task.device):
        loss = TrainingLoss(task)(batch)[0]
    loss.backward()
    rough = torch.cat([parameter.grad.flatten() for parameter in task.parameters()])
    assert loss.dtype == torch.float32 and 1e-5 < (rough - exact).norm() / exact.norm() < 0.1


@pytest.mark.parametrize("lab", LABS)
def test_answers_are_computed_in_float32_unless_bfloat16_is_asked_for(lab):
    task, seen = untrained(lab)[0], []
    task.use_fast_path()
    linear = next(module for name, module in task.named_modules() if name.endswith("linear1"))
    linear.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    for options, dtype in [({}, torch.float32), ({"precision": "bfloat16"}, torch.bfloat16)]:
        seen.clear()
        assert len(task.predict(["one two", "three"], **options)) == 2 and set(seen) == {dtype}


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_fused_attention_keeps_the_lessons_masks_and_has_no_dropout_in_eval(dtype):
    mha, x = MultiHeadAttention(8, 2, 0.5).eval(), torch.randn(2, 3, 8)
    mask = torch.tensor([[[1, 1, 0]], [[0, 0, 0]]], dtype=dtype)
    ours = Attention(8, 2, 0.5).eval()
    ours.load_state_dict(mha.state_dict())
    make_fast(ours)
    assert ours.fused and torch.allclose(ours(x, x, x, mask), mha(x, x, x, mask), atol=1e-6)


def test_word_dropout_keeps_the_first_token_and_the_order_and_is_off_in_eval():
    model, ids = untrained("classify", dropout=0.0)[0].model, torch.arange(4, 14).repeat(200, 1)
    seen = []
    model.encoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    model.train()(ids, 0.4), model.eval()(ids, 0.4)
    assert seen[0].size(1) == 6 and seen[1].size(1) == 10
    places = (seen[0][:, :, None] == seen[1][:, None]).all(-1).int().argmax(-1)
    assert (places[:, 0] == 0).all() and (places.diff() > 0).all() and places.flatten().bincount().min() > 80


def test_a_longer_classify_run_gets_a_lower_rate():
    short, longer, longest = (untrained("classify", steps=steps)[2].lr for steps in (100, 5000, 50_000))
    assert short > longer > longest > 0 and untrained("classify", steps=50_000, lr=0.01)[2].lr == 0.01


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("kv_head", [1, 2, 4])
def test_the_labs_attention_equals_project_5s(kv_head, fast):
    theirs, ours, x = (
        GroupedQueryAttention(16, 4, kv_head, base=50.0),
        Attention(16, 4, 0, kv_head, 50.0),
        torch.randn(2, 5, 16),
    )
    ours.load_state_dict(theirs.state_dict())
    if fast:
        make_fast(ours)
    mask = torch.ones(1, 5, 5).tril().bool()
    assert torch.allclose(ours(x, x, x, mask), theirs(x, x, x, mask), atol=1e-5)


def test_swiglu_gives_the_numbers_worked_by_hand_in_the_docs():
    swiglu = SwiGLU(2, 2, 0.0)
    matrices = {"gate": [[1, 0], [0, 2]], "linear1": [[3, 1], [1, 2]], "linear2": [[1, 0], [1, 1]]}
    for name, matrix in matrices.items():
        getattr(swiglu, name).load_state_dict({"weight": torch.tensor(matrix).T, "bias": torch.zeros(2)})
    assert swiglu(torch.tensor([1.0, -1])).tolist() == pytest.approx([1.7005, 0.2384], abs=1e-4)


def test_eps_reaches_every_norm():
    model = make_translator(ModelConfig(8, 2, 2, 8, 10, eps=0.1), 9, 9)
    assert {module.eps for module in model.modules() if isinstance(module, LayerNorm)} == {0.1}


@pytest.mark.parametrize("is_new", [torch.__version__ >= "1.12", False])
def test_gpt2s_gelu_needs_no_new_torch(monkeypatch, is_new):
    monkeypatch.setattr("dm_labs.models.networks.torch_is_at_least", lambda _: is_new)
    assert gelu_tanh(torch.tensor([-1.0, 2.0])).tolist() == pytest.approx([-0.158808, 1.954598], abs=1e-6)


def test_cheap_dropout_drops_its_share_evenly_and_keeps_the_mean():
    x = torch.ones(50_001, 4, requires_grad=True)
    output = CheapDropout(0.3)(x)
    output.sum().backward()
    assert (output == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert output.max().item() == pytest.approx(1 / 0.7, abs=1e-3) and torch.equal(x.grad, output)
    assert CheapDropout(0.3).eval()(x) is x


def test_the_loss_takes_logits_not_probabilities(monkeypatch):
    task = untrained("classify")[0]
    monkeypatch.setattr(task, "logits", lambda *_: (torch.tensor([[0.0, 2, 0, 0, 0]]), torch.tensor([1])))
    assert TrainingLoss(task)([])[0].item() == pytest.approx(0.4327, abs=1e-4)


@pytest.mark.parametrize("plain", [True, False])
def test_padding_counts_neither_in_the_smoothing_nor_in_the_mean(plain):
    task, examples, _ = untrained("translate")
    if not plain:
        task.use_fast_path()
    batch = task.encode(examples[:4])
    padded = [Item(source + [0] * 3, target + [0] * 5) for source, target in batch] + [Item([0], [0, 0])]
    assert TrainingLoss(task)(padded)[1] == TrainingLoss(task)(batch)[1] == sum(len(item.target) - 1 for item in batch)
    assert torch.allclose(loss_and_gradients(task, padded), loss_and_gradients(task, batch), atol=1e-4)


@pytest.mark.parametrize("pooling", ["cls", "mean", "max", "attention"])
def test_a_texts_answer_does_not_depend_on_its_batch(pooling):
    task, texts = untrained("classify", pooling=pooling)[0], ["good", "the soup was not very good", ""]
    alone = [task.predict(text)[0]["confidence"] for text in texts]
    assert [answer["confidence"] for answer in task.predict(texts)] == pytest.approx(alone, abs=1e-5)


def test_each_pooling_computes_what_it_says():
    x, mask = torch.tensor([[[1.0], [3], [9]]]), padding_mask(torch.tensor([[5, 5, 0]]))
    poolings = [variants.ClsPooling(), MeanPooling(), variants.MaxPooling(), variants.AttentionPooling(1)]
    assert [pooling(x, mask).item() for pooling in poolings] == [1, 2, 3, 2]


def test_only_a_common_run_gets_its_vector_at_its_last_token():
    runs = common_runs([[4, 5] * 5 + [6]], 2)
    embedding = variants.NgramEmbedding(9, 4, 2, len(runs))
    embedding.known.copy_(runs)
    nn.init.ones_(embedding.runs.weight[:-1])
    ids = torch.tensor([[5, 4, 5, 6]])
    assert (embedding(ids) - 2 * embedding.embed(ids))[0, :, 0].tolist() == pytest.approx([0, 0, 2, 0], abs=1e-6)


def test_the_language_model_cannot_see_the_future():
    model = untrained("generate")[0].model
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    before, after = model(torch.tensor([[4, 5, 6, 7], [4, 5, 9, 8]]))
    assert torch.allclose(before[:2], after[:2], atol=1e-5) and not torch.allclose(before[2], after[2])


def test_the_translators_output_weights_are_its_target_embedding():
    model = untrained("translate")[0].model
    assert model.generator.linear.weight is model.target_embed[0].embed.weight


def test_on_mps_attention_is_computed_without_the_fused_kernel(monkeypatch):
    from dm_labs.models.attention import fused_attention

    class OnMps(torch.Tensor):
        device = torch.device("mps")

    x = torch.randn(1, 2, 3, 64)
    expected = (x @ x.transpose(2, 3) / 8).softmax(-1) @ x
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", None, raising=False)
    assert torch.allclose(fused_attention(x.as_subclass(OnMps), x, x, None, torch.nn.Dropout(0)), expected, atol=1e-5)
