"""Each shortcut gives what the long way gives."""

import copy
import threading

import pytest
import torch
import torch.nn as nn
import torch.nn.functional as F
from lab_helpers import untrained

from dm_labs.inference.decoding import best_extensions
from dm_labs.inference.workers import in_workers
from dm_labs.models import int8, linear
from dm_labs.models.cache import Stepper
from dm_labs.models.fast import make_fast
from dm_labs.models.linear import PRECISION, FastLinear, shared_out
from dm_labs.models.networks import LanguageModel
from dm_labs.models.sampled_softmax import SampledSoftmax
from dm_labs.settings.config import ModelConfig
from dm_labs.system.context import set_variable
from dm_labs.training.optimisers import schedule
from dm_projects.p5_llama import RMSNorm

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not int8.has_kernel(), reason="this torch has no int8 kernel")
needs_torch_2 = pytest.mark.skipif(torch.__version__ < "2.0", reason="the flat step needs the fused attention")


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def test_the_rate_rises_holds_and_falls():
    assert [schedule(at, 0.1, 0.5) for at in (0.05, 0.1, 0.5, 0.75, 1)] == pytest.approx([0.5, 1, 1, 0.5, 0])
    assert [schedule(at, 0.2, 0) for at in (0.1, 0.6)] == pytest.approx([0.5, 0.5]) and schedule(0, 0, 0) == 1


def test_a_sample_of_every_word_gives_the_usual_loss_and_gradients():
    output, hidden, targets = nn.Linear(8, 30), torch.randn(12, 8, requires_grad=True), torch.randint(30, (12,))
    sampled = SampledSoftmax(torch.ones(30), 1000)(output, hidden, targets, 0.1)[0]
    exact = F.cross_entropy(output(hidden), targets, reduction="sum", label_smoothing=0.1)
    assert sampled.item() == pytest.approx(exact.item(), rel=1e-5)
    for ours, theirs in zip(*(torch.autograd.grad(loss, [hidden, *output.parameters()]) for loss in (sampled, exact))):
        assert torch.allclose(ours, theirs, atol=1e-5)


@torch.no_grad()
def test_the_training_accuracy_is_against_every_word_and_not_only_the_sample():
    task, examples, _ = untrained("translate")
    batch = task.encode(examples)
    unseen = (task.word_counts(item.target for item in batch) == 0).nonzero()[0, 0]
    task.model.generator.linear.bias.data[unseen] = 100.0  # it always wins, and is seldom in the sample
    task.model.generator.linear.bias.data[batch[0].target[1]] = 50.0
    sampled = task.sampled_softmax(batch, negatives=1)
    assert [sampled(batch, 0.0)[2].item() for _ in range(5)] == [0] * 5


def test_a_sampled_softmaxs_sum_is_right_on_average():
    output, hidden, targets = nn.Linear(8, 400), torch.randn(3, 8), torch.tensor([0, 399, 0])
    softmax = SampledSoftmax(torch.arange(400), 40)
    samples = [softmax(output, hidden, targets, 0.0)[1] for _ in range(400)]
    assert max(logits.size(1) for logits in samples) < 80
    assert error(sum(logits.exp().sum(1) for logits in samples) / 400, output(hidden).exp().sum(1)) < 0.03


@pytest.mark.parametrize("vocab", [3, 64, 65, 700])
@pytest.mark.parametrize("beams, k", [(1, 1), (1, 10), (5, 10)])
def test_the_best_extensions_come_with_their_rows_and_tokens(vocab, beams, k):
    sums = torch.randn(4, beams, vocab) + 2 * torch.randn(vocab)  # the beams like the same tokens, as real ones do
    best, rows, tokens = best_extensions(sums, k)
    assert torch.equal(best, sums.flatten(1).topk(min(k, beams * vocab)).values)
    assert torch.equal(best, sums.flatten(0, 1)[rows, tokens])


def test_beams_keep_their_sources_keys_once():
    task, sources = untrained("translate")[0], [[5, 6, 3], [7, 3]]
    ids, rows = torch.randint(4, 20, (6, 2)).index_fill(1, torch.tensor([0]), 2), torch.tensor([0, 0, 0, 1, 1, 1])
    expected = task.stepper([sources[row] for row in rows])(ids)
    task.use_fast_path()
    stepper = task.stepper(sources)
    stepper(ids[:2, :1])
    stepper.select(rows)
    assert torch.allclose(stepper(ids), expected, atol=1e-5)
    assert [len(cache.key) for cache in stepper.caches] == [6, 2]


@pytest.mark.parametrize("rows", [1, 6, 7])
def test_a_product_shared_among_threads_is_the_same(rows):
    x, weight, bias = torch.randn(1, 1, 5), torch.randn(rows, 5), torch.randn(rows)
    assert torch.allclose(shared_out(x, weight, bias), F.linear(x, weight, bias), atol=1e-5)


def test_workers_keep_the_order_pass_errors_on_and_leave_the_threads_as_they_were():
    before, later = torch.get_num_threads(), []
    assert in_workers(lambda n: n * n, range(7), CPU) == [n * n for n in range(7)]
    with pytest.raises(ZeroDivisionError):
        in_workers(lambda n: 1 / n, range(7), CPU)
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert torch.get_num_threads() == later[0] == before


@pytest.mark.parametrize("beam", [1, 3])
def test_many_small_batches_translate_as_one_does(monkeypatch, beam):
    task, examples, _ = untrained("translate")
    task.model.generator.linear.weight = nn.Parameter(torch.randn(len(task.target), 16))  # untied: varied output
    task.use_fast_path()
    texts = [text for text, _ in examples[:12]]
    whole = task.predict(texts, beam=beam)
    monkeypatch.setattr("dm_labs.tasks.translate.SEARCH_TOKENS", 30)
    assert task.predict(texts, beam=beam) == whole and len({one["text"] for one in whole}) > 1


@needs_int8
@pytest.mark.parametrize("inputs, tokens", [(384, 1), (384, 16), (576, 2)])
def test_int8_is_close_but_not_the_same(inputs, tokens):
    weight, bias, x = torch.randn(50, inputs), 10 * torch.randn(50), torch.randn(1, tokens, inputs)
    assert 1e-4 < error(int8.Int8Product(weight, bias)(x), F.linear(x, weight, bias)) < 0.04


@pytest.mark.parametrize("inputs, tokens", [(64, 1), (400, 1), (384, 17)])
def test_a_narrow_layer_or_many_tokens_stay_in_float32(inputs, tokens):
    weight, x = torch.randn(50, inputs), torch.randn(tokens, inputs)
    assert torch.equal(int8.Int8Product(weight, None)(x), F.linear(x, weight))


@needs_int8
def test_int8_follows_changed_weights_and_is_never_saved():
    layer, x = FastLinear(384, 8), torch.randn(10, 384)
    with torch.no_grad(), set_variable(PRECISION, "int8"):
        layer(x)
        layer.weight.neg_()
        assert error(copy.deepcopy(layer)(x), layer(x)) == 0 < error(layer(x), F.linear(x, *layer.parameters())) < 0.04
    assert list(layer.state_dict()) == ["weight", "bias"] and layer.weight.dtype == torch.float32


def test_without_a_kernel_int8_says_so_and_answers_in_float32(monkeypatch, capsys):
    def removed(*_):
        raise AttributeError("no such operator")

    task, examples, _ = untrained("classify")
    task.use_fast_path()
    monkeypatch.setattr(int8.Int8Product, "kernel", removed)
    monkeypatch.setattr(int8, "has_kernel", int8.has_kernel.__wrapped__)
    monkeypatch.setattr("dm_labs.tasks.standard.available_precision", int8.available_precision.__wrapped__)
    texts = [text for text, _ in examples]
    assert task.predict(texts, precision="int8") == task.predict(texts)
    assert "--precision int8 has no kernel" in capsys.readouterr().err


@needs_int8
@pytest.mark.parametrize("speed", [0.7, 1.3])
def test_int8_says_so_where_it_does_not_help(monkeypatch, capsys, speed):
    monkeypatch.setattr(int8, "speed_beside", lambda _: speed)
    assert int8.available_precision.__wrapped__("int8", CPU, False, 576) == "int8"
    assert ("does not help" in capsys.readouterr().err) == (speed < 1)


def llama(**changes):
    design = dict(width=32, heads=4, kv_heads=2, layers=2, ff=48, max_length=40, bias="none", positions="rotary")
    model = LanguageModel(
        ModelConfig(**{**design, "normalization": "rms", "activation": "swiglu", **changes}), 20
    ).eval()
    for weight in model.parameters():
        weight.data += 0.03 * torch.randn_like(weight)  # or the norms' weights would all be 1
    return model


@torch.no_grad()
def stepped(model, precision="float32"):
    """How far a token at a time is from the projects' code, and whether it took the flat step."""
    ids = torch.randint(20, (1, 14))
    expected = model(ids)[0, 2:]
    make_fast(model)
    stepper = Stepper(model.embed, model.decoder, model.generator)
    with set_variable(PRECISION, precision):
        found = torch.cat([stepper(ids[:, :length]) for length in range(3, 15)])
        return error(found, expected), stepper.flat(CPU) is not None


@needs_torch_2
@pytest.mark.parametrize("is_amd", [False, True])
@pytest.mark.parametrize(
    "design", [{}, {"kv_heads": 0}, {"bias": "all"}, {"qk_norm": True, "head_width": 6}, {"rotary_scaling": (4.0,)}]
)
def test_the_flat_step_is_the_llamas_own(monkeypatch, design, is_amd):
    monkeypatch.setattr(linear, "leaves_cores_idle", lambda: is_amd)
    monkeypatch.setattr(linear, "LARGE", 0)
    distance, is_flat = stepped(llama(**design))
    assert distance < 1e-6 and is_flat


@needs_int8
def test_the_flat_step_computes_in_int8_too():
    distance, is_flat = stepped(llama(width=384, ff=384, bias="qkv"), "int8")
    assert 1e-4 < distance < 0.02 and is_flat


@pytest.mark.parametrize("design", [{"norm": "post"}, {"activation": "gelu"}, {"positions": "learned"}])
def test_another_design_goes_through_its_modules(design):
    distance, is_flat = stepped(llama(**design))
    assert distance < 1e-6 and not is_flat


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.feed_forward.gate.register_forward_hook(lambda module, x, y: 2 * y),
        lambda layer: setattr(layer.self_attn.rotary, "base", 3.0),
        lambda layer: setattr(layer.sublayer[0], "norm", nn.Identity()),
    ],
)
def test_a_students_change_to_a_llama_is_not_skipped(change):
    model = llama()
    make_fast(model)
    change(model.decoder.layers[1])
    distance, is_flat = stepped(model)
    assert distance < 1e-6 and not is_flat


def test_an_edit_to_project_5_itself_is_not_skipped(monkeypatch):
    def edited(self, x):
        return 2 * x * self.weight

    edited.__module__ = RMSNorm.__module__
    monkeypatch.setattr(RMSNorm, "forward", edited)
    assert stepped(llama()) == (pytest.approx(0, abs=1e-6), False)


def test_a_llama_in_float64_still_answers():
    assert stepped(llama().double()) == (pytest.approx(0, abs=1e-6), False)


def test_a_hook_on_a_translator_runs_in_the_callers_thread_and_gets_ordinary_tensors(monkeypatch):
    (task, examples, _), seen = untrained("translate"), set()
    task.use_fast_path()
    monkeypatch.setattr("dm_labs.tasks.translate.SEARCH_TOKENS", 30)
    task.model.generator.register_forward_hook(lambda _, x, y: seen.add((threading.get_ident(), y.is_inference())))
    task.predict([text for text, _ in examples[:6]])
    assert seen == {(threading.get_ident(), False)}


def test_a_hook_on_a_cached_layer_gets_the_layer_that_it_was_put_on():
    model, seen = llama(), []
    layer = model.decoder.layers[0]
    for module in (model.decoder, layer, layer.self_attn):
        module.register_forward_hook(lambda module, x, y: seen.append((module, y.size(1))))
    stepper = Stepper(model.embed, model.decoder, model.generator)
    stepper(torch.tensor([[1, 2, 3]]))
    stepper(torch.tensor([[1, 2, 3, 4]]))
    assert seen == [(module, new) for new in (3, 1) for module in (layer.self_attn, layer, model.decoder)]
