import itertools

import pytest
import torch
import torch.nn.functional as F

from dm02_encoder_element import subsequent_mask
from dm09_transformer import make_model
from dm_projects import p2b_paper
from dm_projects.helpers import trained_weights
from dm_projects.p1_text import Vocabulary, batches_by_length
from dm_projects.p2_translate import greedy_decode
from dm_projects.p2b_paper import beam_search, build_model, learning_rate, smoothed_loss

SOURCE = torch.tensor([[1, 3, 4, 3, 2]])
TINY = dict(N=1, d_model=8, d_ff=8, head=2)


@pytest.mark.parametrize("smoothing", [0.0, 0.1, 0.7])
def test_smoothing_equals_torchs_with_its_gradient(smoothing):
    scores, answers = torch.randn(6, 9, dtype=torch.float64, requires_grad=True), torch.randint(9, (6,))
    ours = smoothed_loss(scores.log_softmax(-1), answers, smoothing)
    theirs = F.cross_entropy(scores, answers, label_smoothing=smoothing)
    assert torch.allclose(ours, theirs)
    assert torch.allclose(torch.autograd.grad(ours, scores)[0], torch.autograd.grad(theirs, scores)[0])


def test_the_papers_learning_rate_peaks_at_0_0007_and_halves_by_four_times_that_step():
    rates = [learning_rate(step, 512, 4000) for step in (2000, 4000, 16000)]
    assert rates == pytest.approx([3.4939e-4, 6.9877e-4, 3.4939e-4], rel=1e-4)


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search(seed, alpha):
    torch.manual_seed(seed)
    model = make_model(5, 5, **TINY).eval()

    def score(ids):
        found = model(SOURCE, torch.tensor([[Vocabulary.START, *ids[:-1]]]), None, subsequent_mask(len(ids)))[0]
        return found[range(len(ids)), list(ids)].sum() / ((5 + len(ids)) / 6) ** alpha

    every = [ids for length in (1, 2, 3) for ids in itertools.product(range(5), repeat=length)]
    whole = [ids for ids in every if Vocabulary.END not in ids[:-1] and (ids[-1] == Vocabulary.END or len(ids) == 3)]
    assert beam_search(model, SOURCE, 125, 3, alpha) == list(max(whole, key=score))


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_of_one_is_greedy(seed):
    torch.manual_seed(seed)
    model = make_model(9, 9, **TINY)
    assert beam_search(model, SOURCE, 1, 8, 1.0) == greedy_decode(model, SOURCE)[0, 1:9].tolist()


def test_the_weights_stay_tied_and_end_as_the_mean_of_the_last_checkpoints(monkeypatch):
    model, seen = build_model(9, TINY), []
    monkeypatch.setattr(p2b_paper, "AVERAGED", 2)
    monkeypatch.setattr(p2b_paper, "WARM_UP", 2)
    monkeypatch.setattr(p2b_paper, "show_epoch", lambda history: seen.append(trained_weights(model)))
    batches = batches_by_length([([1, 4, 2], [1, 5, 6, 2])], 2)
    p2b_paper.train_as_in_paper(model, batches, batches, 4, 0.25)
    name = "source_embed.0.embed.weight"
    assert model.generator.linear.weight is model.target_embed[0].embed.weight is model.source_embed[0].embed.weight
    assert torch.allclose(model.generator.linear.weight, (seen[2][name] + seen[3][name]) / 2)
    assert not torch.allclose(seen[2][name], seen[3][name])


def test_training_at_the_default_peak_follows_the_papers_formula(monkeypatch):
    rates = []

    def record(model, forward, batches, loss_function, optimizer, schedule):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
        return 0.0, 0.0

    monkeypatch.setattr(p2b_paper, "WARM_UP", 3)
    monkeypatch.setattr(p2b_paper, "train_epoch", record)
    batches = batches_by_length([([1, 4, 2], [1, 5, 2])], 2)
    p2b_paper.train_as_in_paper(build_model(9, TINY), batches, batches, 6, learning_rate(3, 8, 3))
    assert rates == pytest.approx([learning_rate(step, 8, 3) for step in range(1, 7)])
