import pytest
import torch
import torch.nn.functional as F
from tiny_llama import save_llama

from dm_projects.helpers import trained_weights
from dm_projects.p1_text import make_loader, pad_batch
from dm_projects.p2_translate import train
from dm_projects.p5_llama import Llama, load_pretrained
from dm_projects.p6_lora import add_lora, answer_tokens, encode, merge_lora

OURS = dict(o_proj="out_proj", gate_proj="gate", up_proj="linear1", down_proj="linear2")


def test_outputs_the_loss_on_the_answers_and_gradients_equal_pefts(tmp_path):
    peft = pytest.importorskip("peft")
    theirs, _ = save_llama(tmp_path)
    theirs = peft.get_peft_model(theirs, peft.LoraConfig(r=3, lora_alpha=5, target_modules="all-linear"))
    ours, chat = load_pretrained(str(tmp_path))
    add_lora(ours, rank=3, alpha=5)
    pairs = []
    for name, weight in theirs.named_parameters():
        if weight.requires_grad:
            layer, part, linear, matrix = name.split("layers.")[1].split(".")[:4]
            part = part.replace("mlp", "feed_forward")
            mine = ours.get_parameter(f"stack.layers.{layer}.{part}.{OURS.get(linear, linear)}.{matrix[-1]}.weight")
            mine.data.copy_(weight.data.normal_(std=0.3))
            pairs.append((mine, weight))
    assert len(pairs) == len(trained_weights(ours)) == 28

    ids, is_answer = pad_batch([encode(chat, "the cat", "sees the dog"), encode(chat, "the dog sees a cat", "no")])
    expected = theirs(ids, labels=ids.masked_fill(is_answer == 0, -100))
    assert (ours(ids) - expected.logits.log_softmax(-1)).abs().max() < 1e-4
    loss = F.cross_entropy(*answer_tokens(ours, ids, is_answer))
    assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-5)
    (loss + expected.loss).backward()
    assert all(mine.grad.any() and torch.allclose(mine.grad, weight.grad, atol=1e-5) for mine, weight in pairs)


def test_the_loss_counts_the_answer_and_its_end_token_and_nothing_else(tmp_path):
    save_llama(tmp_path)
    model, chat = load_pretrained(str(tmp_path))
    _, counted = answer_tokens(model, *pad_batch([encode(chat, "a long question", "yes"), encode(chat, "hi", "the")]))
    assert counted.tolist() == [*chat.encode("yes"), 2, *chat.encode("the"), 2]


def test_lora_starts_unchanged_trains_the_adapter_alone_and_merges_away():
    model, ids = Llama(9, N=1, d_model=8, d_ff=8, head=2, context=9), torch.tensor([[4, 5, 6, 7]])
    before, names = model(ids), list(model.state_dict())
    frozen = [(weight, weight.detach().clone()) for weight in model.parameters()]
    add_lora(model, rank=2, alpha=4)
    assert torch.equal(model(ids), before)

    batches = make_loader([([4, 5, 6, 7], [0, 0, 1, 1])], 1)
    train(model, answer_tokens, batches, batches, 5, 0.05)
    tuned = model(ids)
    assert (tuned - before).abs().max() > 0.1 and all(torch.equal(*pair) for pair in frozen)
    merge_lora(model)
    assert torch.allclose(model(ids), tuned, atol=1e-5) and list(model.state_dict()) == names
