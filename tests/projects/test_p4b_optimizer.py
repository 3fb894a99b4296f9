import copy
from pathlib import Path

import pytest
import torch
import torch.nn as nn
import torch.nn.functional as F
from copies import run_copy

from dm_projects import p4_gpt
from dm_projects.p4b_optimizer import AdamW, clip_gradients, cosine_schedule, cross_entropy


@pytest.mark.parametrize("shape", [(6, 9), (2, 3, 9)])
@pytest.mark.parametrize("scale", [1, 1000])
def test_cross_entropy_equals_torchs_with_its_gradient_even_for_huge_scores(shape, scale):
    scores, targets = (scale * torch.randn(shape)).requires_grad_(), torch.randint(9, shape[:-1])
    ours, theirs = cross_entropy(scores, targets), F.cross_entropy(scores.reshape(-1, 9), targets.flatten())
    assert torch.allclose(ours, theirs)
    assert torch.allclose(torch.autograd.grad(ours, scores)[0], torch.autograd.grad(theirs, scores)[0], atol=1e-6)


def test_targets_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="need targets"):
        cross_entropy(torch.zeros(4, 3), torch.tensor([1]))


def fit(model, optimizer, steps):
    x = torch.linspace(-1, 1, 12, dtype=torch.float64).reshape(4, 3)

    def closure():
        optimizer.zero_grad()
        loss = model(x).sin().sum()
        loss.backward()
        return loss

    return [optimizer.step(closure).item() for _ in range(steps)]


@pytest.mark.parametrize("settings", [{}, dict(lr=0.1, betas=(0.5, 0.7), eps=0.01, weight_decay=0.3)])
def test_adamw_equals_torchs_with_groups_a_frozen_weight_and_a_restart(settings):
    def optimizer(kind, model):
        return kind([{"params": model[0].parameters(), "lr": 0.02}, {"params": model[1].parameters()}], **settings)

    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)).double()
    ours[0].bias.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    first, second = optimizer(AdamW, ours), optimizer(AdamW, ours)
    losses = fit(ours, first, 10)
    second.load_state_dict(first.state_dict())
    losses += fit(ours, second, 10)
    assert losses == pytest.approx(fit(theirs, optimizer(torch.optim.AdamW, theirs), 20), abs=1e-9)
    assert all(map(torch.allclose, ours.parameters(), theirs.parameters()))


@pytest.mark.parametrize("max_norm", [0.01, 100.0])
def test_clipping_equals_torchs(max_norm):
    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    ours[1].bias.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    for model in (ours, theirs):
        model(torch.ones(3)).sum().backward()
    norm = clip_gradients(ours.parameters(), max_norm)
    assert norm == pytest.approx(nn.utils.clip_grad_norm_(theirs.parameters(), max_norm).item())
    assert all(
        torch.allclose(a.grad, b.grad) for a, b in zip(ours.parameters(), theirs.parameters()) if a.requires_grad
    )


def rates_of(kind, steps, **settings):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2.0)
    schedule, rates = kind(optimizer, **settings), []
    for _ in range(steps):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    return rates


def test_the_schedule_equals_torchs_line_and_then_its_cosine_and_stays_at_the_floor():
    line = rates_of(torch.optim.lr_scheduler.LinearLR, 5, start_factor=1e-9, total_iters=5)
    cosine = rates_of(torch.optim.lr_scheduler.CosineAnnealingLR, 16, T_max=15, eta_min=0.2)
    ours = [cosine_schedule(step, 2.0, 0.2, 5, 20) for step in range(24)]
    assert ours == pytest.approx([*line, *cosine, 0.2, 0.2, 0.2], abs=1e-6)
    assert cosine_schedule(0, 2.0, 0.2, 0, 20) == 2.0 and cosine_schedule(5, 2.0, 0.2, 5, 5) == 0.2


def test_our_pieces_train_the_gpt_to_torchs_losses_and_project_4_loads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(p4_gpt, "SIZES", dict(N=1, d_model=16, d_ff=16, head=2, context=64, dropout=0.1))
    run = run_copy("p4b_optimizer", monkeypatch, arguments=["--seed", 3, "--lr", 0.02])
    assert run.our_losses == pytest.approx(run.torch_losses, abs=1e-3) and run.our_losses[-1] < run.our_losses[0] - 0.5
    assert torch.equal(
        p4_gpt.load(Path("runs/p4b_toy.pt"))[0].generator.linear.weight, run.model.generator.linear.weight
    )


def test_one_tensor_is_clipped_like_a_list_of_one():
    weight = torch.ones(4, requires_grad=True)
    weight.grad = torch.full((4,), 3.0)
    assert clip_gradients(weight, 1.0) == 6.0 and weight.grad.norm().item() == pytest.approx(1.0, abs=1e-5)


@pytest.mark.parametrize("settings", [dict(lr=-1.0), dict(betas=(0.9, 1.0))])
def test_impossible_settings_are_refused_as_torch_refuses_them(settings):
    for kind in (AdamW, torch.optim.AdamW):
        with pytest.raises(ValueError):
            kind([torch.ones(1, requires_grad=True)], **settings)
