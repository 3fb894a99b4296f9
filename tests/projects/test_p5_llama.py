import json
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_llama import save_llama

from dm_projects import p5_llama
from dm_projects.p5_llama import GroupedQueryAttention, RMSNorm, RotaryPositions, SwiGLU, load_pretrained, reply


def test_rms_norm_and_swiglu_have_the_worked_values():
    assert RMSNorm(2)(torch.tensor([1.0, 7])).tolist() == pytest.approx([0.2, 1.4])
    swiglu = SwiGLU(2, 2, 0.0)  # the third exercise of docs/homework.md
    for name, weight in dict(gate=[[1.0, 0], [0, 2]], linear1=[[3.0, 1], [1, 2]], linear2=[[1.0, 0], [1, 1]]).items():
        getattr(swiglu, name).load_state_dict({"weight": torch.tensor(weight).T, "bias": torch.zeros(2)})
    assert swiglu(torch.tensor([1.0, -1])).tolist() == pytest.approx([1.7005, 0.2384], abs=1e-4)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(1, 50))
def test_a_rotary_score_depends_on_the_distance_alone(at, distance, shift):
    torch.manual_seed(0)
    rotary, query, key = RotaryPositions(), torch.randn(1, 8), torch.randn(1, 8)
    here, shifted = ((rotary(query, n + distance) * rotary(key, n)).sum().item() for n in (at, at + shift))
    assert (
        here == pytest.approx(shifted, abs=1e-4) and here != (rotary(query, at + distance + 1) * rotary(key, at)).sum()
    )


@pytest.mark.parametrize("sizes", [(16, 4, 3), (16, 4, 0), (12, 4, 2)])
def test_heads_that_cannot_be_grouped_or_rotated_are_named(sizes):
    with pytest.raises(ValueError, match=f"kv_head={sizes[2]}"):
        GroupedQueryAttention(*sizes)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        dict(num_key_value_heads=4, tie_word_embeddings=True, rms_norm_eps=0.1),
        dict(num_key_value_heads=1, rope_theta=50.0, dtype=torch.bfloat16, shard="10KB"),
    ],
)
def test_a_tiny_random_llama_equals_transformers(tmp_path, changes):
    theirs, tokenizer = save_llama(tmp_path, **changes)
    ours, chat = load_pretrained(str(tmp_path))
    ids = torch.randint(len(tokenizer), (2, 30))
    assert (ours.generator.linear(ours.hidden(ids)) - theirs(ids).logits).abs().max() < 1e-4
    assert p5_llama.count_parameters(ours) == theirs.num_parameters()

    messages = [{"role": "user", "content": "the cat 猫"}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    assert chat.encode(chat.template("the cat 猫")) == inputs["input_ids"][0].tolist()
    written = theirs.generate(inputs["input_ids"], do_sample=False, max_new_tokens=p5_llama.MAX_TOKENS)
    expected = tokenizer.decode(written[0, inputs["input_ids"].size(1) :], skip_special_tokens=True)
    assert expected and reply(ours, chat, "the cat 猫") == expected


def test_an_older_folder_keeps_its_template_and_end_tokens_in_other_files(tmp_path):
    save_llama(tmp_path, template=None)
    assert load_pretrained(str(tmp_path))[1].template is p5_llama.chat_template
    settings = {"chat_template": "{{ bos_token }}{{ messages[0].content }}", "bos_token": {"content": "<s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 2]}')
    _, chat = load_pretrained(str(tmp_path))
    assert chat.template("hi") == "<s>hi" and chat.ends == (7, 2)


@pytest.mark.parametrize(
    "file, change, cause",
    [
        ("config.json", {"model_type": "qwen2"}, "model_type is qwen2"),
        ("config.json", {"hidden_act": "gelu"}, "hidden_act is gelu"),
        ("config.json", {"rope_scaling": {"factor": 2}}, "rope_scaling"),
        ("config.json", {"rope_parameters": {"rope_type": "llama3"}}, "rope_type is llama3"),
        ("config.json", {"num_hidden_layers": 1}, "stack.layers.1"),
        ("config.json", None, "config.json"),
        ("tokenizer.json", None, "tokenizer.json"),
        ("model.safetensors", None, "model.safetensors"),
    ],
)
def test_another_kind_of_model_gets_one_line_with_its_cause(tmp_path, file, change, cause):
    save_llama(tmp_path)
    if change:
        (tmp_path / file).write_text(json.dumps({**json.loads((tmp_path / file).read_text()), **change}))
    else:
        (tmp_path / file).unlink()
    with pytest.raises(SystemExit, match=f"^cannot load .*{cause}.*expected a Llama.*$"):
        load_pretrained(str(tmp_path))


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(SystemExit, match=r"huggingface_hub.*\[pretrained\]"):
        load_pretrained("some/model")


def test_interleaved_rotary_positions_equal_the_papers_complex_multiplication():
    x = torch.randn(2, 3, 5, 8)
    angle = torch.arange(4, 9).unsqueeze(1) * 100.0 ** (-torch.arange(0, 8, 2) / 8)
    neighbours = torch.view_as_complex(x.reshape(2, 3, 5, 4, 2))
    expected = torch.view_as_real(neighbours * torch.polar(torch.ones_like(angle), angle)).flatten(-2)
    assert torch.allclose(RotaryPositions(100.0, interleaved=True)(x, 4), expected, atol=1e-5)
    assert not torch.allclose(RotaryPositions(100.0)(x, 4), expected, atol=1e-2)
