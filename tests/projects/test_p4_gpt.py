import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dm02_encoder_element import MultiHeadAttention, subsequent_mask
from dm_projects.p4_gpt import GPT, CachedAttention, generate, next_tokens, plain_generate, sample, without_copies
from dm_projects.p5_llama import Llama

KINDS = pytest.mark.parametrize("kind", [GPT, Llama])


def tiny(kind):
    torch.manual_seed(0)
    return kind(11, N=2, d_model=8, d_ff=8, head=2, context=8, dropout=0.0).double().eval()


def test_without_a_cache_it_is_lesson_2s_attention():
    ours, lessons, x = CachedAttention(8, 2, 0.0), MultiHeadAttention(8, 2, 0.0), torch.randn(2, 3, 8)
    ours.load_state_dict(lessons.state_dict())
    assert torch.equal(ours(x, x, x, subsequent_mask(3)), lessons(x, x, x, subsequent_mask(3)))


@KINDS
def test_the_future_never_reaches_the_past(kind):
    before, after = tiny(kind).train()(torch.tensor([[4, 5, 6, 7], [4, 5, 9, 7]]))
    assert torch.allclose(before[:2], after[:2], atol=1e-12) and not torch.allclose(before[3], after[3])


def test_each_position_is_scored_on_the_token_after_it():
    model, window = tiny(GPT), torch.tensor([[4, 5, 6]])
    scores, answers = next_tokens(model, window)
    assert answers.tolist() == [5, 6] and torch.allclose(scores, model(window)[0, :2])


@KINDS
@pytest.mark.parametrize("steps", [[5, 1, 1, 1], [1, 3, 4]])
def test_cached_steps_give_the_scores_of_one_full_pass(kind, steps):
    model, ids = tiny(kind), torch.randint(11, (2, 8))
    full = model(ids)
    model.use_cache(True)
    assert torch.allclose(torch.cat([model(part) for part in ids.split(steps, dim=1)], dim=1), full, atol=1e-9)


@KINDS
@given(st.lists(st.integers(0, 10), max_size=12), st.sampled_from([0, 1.5]))
def test_the_cache_changes_no_token_for_any_prompt_even_past_the_context(kind, prompt, temperature):
    given_prompt = list(prompt)
    cached, plain = (generate(tiny(kind), prompt, 12, temperature, cache=cache) for cache in (True, False))
    assert cached == plain and len(cached) == 12 and prompt == given_prompt


def test_the_cache_computes_each_position_once_and_is_gone_afterwards():
    model, lengths = tiny(GPT), []
    model.embedding.register_forward_hook(lambda _, ids, __: lengths.append(ids[0].size(1)))
    generate(model, [4, 5, 6], 4)
    assert lengths == [3, 1, 1, 1] and all(layer.self_attn.cache is None for layer in model.stack.layers)


def test_writing_ends_before_a_stop_token():
    whole = generate(tiny(GPT), [4], 9, 1.0)
    assert generate(tiny(GPT), [4], 9, 1.0, stop=(whole[5],)) == whole[: whole.index(whole[5])]


@pytest.mark.parametrize(
    "temperature, top_k, shares",
    [(0, 9, [0, 1, 0]), (1, 1, [0, 1, 0]), (1, 9, [0.1, 0.6, 0.3]), (1, 2, [0, 2 / 3, 1 / 3]), (0.5, 2, [0, 0.8, 0.2])],
)
def test_sampling_follows_the_formula(temperature, top_k, shares):
    drawn = [sample(torch.tensor([0.1, 0.6, 0.3]).log(), temperature, top_k) for _ in range(3000)]
    assert [drawn.count(token) / 3000 for token in range(3)] == pytest.approx(shares, abs=0.03)


def test_the_plain_and_the_cached_generate_write_the_same_tokens():
    model, written = GPT(20, 2, 16, 16, 2, 30), []
    for function in (plain_generate, generate):
        torch.manual_seed(1)
        written.append(function(model, [4, 5, 6], 25, 1.0, 10))
    assert written[0] == written[1] and len(set(written[0])) > 3


def test_a_validation_window_that_the_training_text_has_is_left_out():
    windows = torch.tensor([[5, 6, 7], [7, 6, 5], [6, 7, 8]])
    assert without_copies(windows, [4, 5, 6, 7, 8]).tolist() == [[7, 6, 5]]
    with pytest.raises(SystemExit, match="only repeats the rest"):
        without_copies(windows, windows.flatten().tolist())
