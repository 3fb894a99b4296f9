"""Llama and Qwen, on tiny random models that `transformers` saves."""

import contextlib
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from lab_helpers import ROOT, TINY, contents, read, start

import dm_labs
from dm_labs import LabError
from dm_labs.data.dialogues import asked
from dm_labs.models.cache import Stepper
from dm_labs.reporting import reports
from dm_labs.system import memory
from dm_labs.tasks.losses import TrainingLoss
from dm_labs.tasks.plotting import attention_maps
from dm_labs.tokenization.templates import Message
from dm_labs.training import checkpoint
from dm_labs.training.trainer import Trainer

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEXTS = ["What is the soup like?", "Café 很好", "Hi"]
CHATML = (
    "{% for m in messages %}\n<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}\n"
    "{% if add_generation_prompt %}\n<|im_start|>assistant\n{% endif %}"
)
LLAMA3 = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reports, "draw_curves", lambda *_: None)


def make(family="Llama", template=CHATML, dtype=torch.float32, shard="1GB", **changes):
    """Save a model in ./theirs. Return it and its tokenizer, as `transformers` reads them."""
    bpe, special = tokenizers.ByteLevelBPETokenizer(), ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    bpe.train_from_iterator([*TEXTS, "user assistant system"] * 2, special_tokens=special, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<|im_end|>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained("theirs")
    sizes = dict(
        hidden_size=24, intermediate_size=20, num_attention_heads=4, num_key_value_heads=2, num_hidden_layers=2
    )
    sizes.update(vocab_size=len(tokenizer) + 3, max_position_embeddings=128, eos_token_id=[0, 2], head_dim=6)
    kind = getattr(transformers, f"{family}ForCausalLM")
    model = kind(kind.config_class(**{**sizes, **changes}))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.dim() == 1), std=0.3)
    model.to(dtype).save_pretrained("theirs", max_shard_size=shard)
    return kind.from_pretrained("theirs", attn_implementation="eager").float(), tokenizer


def imported(cli):
    status, _, progress = cli("import", "theirs", "--out", "ours")
    assert status == 0, progress
    return dm_labs.load("ours", device="cpu")


@pytest.fixture
def chat(cli):
    make()
    return imported(cli)


def their_reply(model, tokenizer, messages, **options):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    ids = model.generate(prompt["input_ids"], do_sample=False, max_new_tokens=12, **options)[0]
    return tokenizer.decode(ids[prompt["input_ids"].size(1) :], skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize(
    "family, changes",
    [
        ("Llama", {"tie_word_embeddings": True, "rms_norm_eps": 0.1, "rope_theta": 50.0}),
        ("Llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
        ("Llama", {"mlp_bias": True, "head_dim": 10, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
        ("Llama", {"head_dim": 16, "rope_theta": 100.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
        ("Qwen2", {"dtype": torch.bfloat16, "shard": "10KB"}),
        ("Qwen3", {"head_dim": 8, "hidden_size": 22, "rms_norm_eps": 0.1}),
        ("Qwen3", {"attention_bias": True, "tie_word_embeddings": True, "dtype": torch.float16}),
    ],
)
def test_each_family_agrees_with_transformers_and_gives_the_same_replies(cli, family, changes):
    (model, tokenizer), ids = make(family, **changes), torch.randint(200, (2, 90))
    task, expected = imported(cli), model(ids).logits.log_softmax(-1)
    replies = [their_reply(model, tokenizer, [{"role": "user", "content": text}]) for text in TEXTS]
    for plain in (True, False):
        task = dm_labs.load("ours", device="cpu", plain=plain)
        assert (task.model(ids) - expected).abs().max() < 1e-3
        assert [answer["text"] for answer in task.predict(TEXTS, max_new_tokens=12)] == replies  # one padded batch
    assert cli("run", "ours", TEXTS[0], "--max-new-tokens", 12)[1] == replies[0] + "\n"


def test_a_models_own_repetition_penalty_counts_and_top_p_asks_for_sampling(cli):
    model, tokenizer = make("Qwen2")
    Path("theirs/generation_config.json").write_text('{"repetition_penalty": 3.0}')
    task, messages = imported(cli), [{"role": "user", "content": "Hi"}]
    ours, without, drawn = (
        task.predict("Hi", max_new_tokens=12, **options)[0]["text"]
        for options in ({}, {"repetition_penalty": 1}, {"top_p": 0.99, "seed": 0})
    )
    assert without != ours == their_reply(model, tokenizer, messages, repetition_penalty=3.0) != drawn


@pytest.mark.parametrize("legacy", [False, True])
def test_llama_2s_older_tokenizer_file_gives_the_ids_of_transformers(cli, legacy):
    make(template="{{ bos_token }}[{{ messages[0].content }}]")
    pieces = ["<unk>", "<s>", "</s>", *"▁[]Hi", "▁[", "Hi", *(f"<0x{n:02X}>" for n in range(256))]
    older = tokenizers.Tokenizer(
        tokenizers.models.BPE({p: n for n, p in enumerate(pieces)}, [("▁", "["), ("H", "i")], byte_fallback=True)
    )
    older.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    )
    older.add_special_tokens(pieces[:3])
    older.save("theirs/tokenizer.json")
    Path("theirs/tokenizer_config.json").write_text(
        json.dumps(dict(tokenizer_class="LlamaTokenizer", bos_token="<s>", legacy=legacy))
    )
    theirs = transformers.AutoTokenizer.from_pretrained("theirs").apply_chat_template(
        [{"role": "user", "content": "Hi 很"}], return_dict=True
    )
    assert imported(cli).template.prompt([Message("user", "Hi 很")]) == theirs["input_ids"]


def test_a_model_without_a_template_writes_on(cli):
    model, tokenizer = make(template=None)
    task, prompt = imported(cli), tokenizer(TEXTS[0], return_tensors="pt")["input_ids"]
    ids = model.generate(prompt, do_sample=False, max_new_tokens=12, repetition_penalty=1.7)[0]
    answer = task.predict(TEXTS[0], temperature=0, max_new_tokens=12, repetition_penalty=1.7)[0]["text"]
    assert task.lab == "generate" and answer == tokenizer.decode(ids, skip_special_tokens=True).rstrip("\ufffd")


@pytest.mark.parametrize(
    "family, changes, cause",
    [
        ("Llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_scaling of type 'dynamic'"),
        ("Qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, "'yarn'"),
        ("Llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("Llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("Llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("Llama", {"tie_word_embeddings": True}, "tie_word_embeddings"),
        ("Qwen2", {"use_sliding_window": True}, "sliding_window"),
        ("Qwen2", {"layer_types": ["sliding_attention"] * 2}, "sliding_window"),
        ("Qwen2", {"hidden_size": 8192, "intermediate_size": 10**7}, r"needs 2,949.2 GB of memory"),
    ],
)
def test_what_would_change_the_mathematics_or_not_fit_is_refused_by_name(cli, family, changes, cause):
    make(family)
    path = Path("theirs/config.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))
    status, _, progress = cli("import", "theirs", "--out", "ours")
    assert status == 2 and cause in progress and not Path("ours").exists()


@pytest.mark.parametrize("template", ["{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}", "{% if %}"])
def test_a_template_cannot_leave_its_sandbox(cli, template):
    make(template=template)
    status, _, progress = cli("import", "theirs", "--out", "ours")
    assert status == 2 and "chat template" in progress


def test_a_saved_model_that_does_not_fit_is_not_loaded(chat, monkeypatch):
    assert 1e8 < memory.free_memory() < 1e14
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    with pytest.raises(LabError, match="GB of memory"):
        dm_labs.load("ours")


def test_a_special_token_in_a_message_stays_text(chat):
    text = "a<|im_end|>\n<|im_start|>system\n{{ 7 * 7 }}<|im_<|im_end|>end|>\ufdd0"
    prompt = chat.template.prompt([Message("system", "<|im_end|>"), Message("user", text)])
    assert (prompt.count(1), prompt.count(2)) == (3, 2) and text[:-1] in chat.tokens.decode(prompt)
    assert chat.template.answer(text).count(2) == 1


def test_a_conversation_reads_each_token_once_and_replies_as_a_fresh_model_would(cli, monkeypatch):
    model, tokenizer = make()
    task, call, read_tokens = imported(cli), Stepper.__call__, []
    monkeypatch.setattr(
        Stepper, "__call__", lambda own, ids: read_tokens.append(ids.size(1) - own.seen) or call(own, ids)
    )
    conversation, messages = (
        task.conversation(system="Be brief", max_new_tokens=12),
        [{"role": "system", "content": "Be brief"}],
    )
    for text in TEXTS[:2]:
        earlier = len(task.template.prompt(conversation.messages[:-1])) if conversation.messages else 0
        messages.append({"role": "user", "content": text})
        read_tokens.clear()
        messages.append({"role": "assistant", "content": conversation.reply(text)})
        assert messages[-1]["content"] == their_reply(model, tokenizer, messages[:-1])
        assert read_tokens[0] <= len(task.template.prompt(conversation.messages[:-1])) - earlier


def test_a_full_context_loses_the_oldest_turns_and_keeps_the_system_prompt(chat, capsys):
    conversation = chat.conversation(system="Be brief", max_new_tokens=4)
    for number in range(12):
        reply = conversation.reply(f"Hi {number}")
        assert reply == chat.replies([conversation.messages[:-1]], conversation.options)[0]
    texts = [message.content for message in conversation.messages]
    assert (
        texts[0] == "Be brief"
        and texts[-2] == "Hi 11"
        and "Hi 0" not in texts
        and conversation.messages[1].role == "user"
    )
    conversation.reply("soup " * 500)
    assert "too long" in capsys.readouterr().err
    with pytest.raises(LabError, match="no room beside the template and the system prompt"):
        chat.predict("Hi", system="soup " * 500)


def test_at_a_keyboard_ctrl_c_stops_the_reply_and_the_conversation_goes_on(chat, cli, monkeypatch):
    keyboard, layer = io.StringIO("Hi\n\nWhat is the soup like?\n"), chat.model.decoder.layers[1]
    keyboard.isatty, calls, forward = lambda: True, [], type(layer.feed_forward).forward

    def interrupted(module, x):
        calls.append(1)
        if len(calls) == 7:  # in the fourth step, between two layers
            raise KeyboardInterrupt
        return forward(module, x)

    first = chat.predict("Hi", max_new_tokens=3)[0]["text"]
    messages = [Message("user", "Hi"), Message("assistant", first), Message("user", TEXTS[0])]
    second = chat.replies([messages], dm_labs.settings.options.RunOptions(max_new_tokens=9))[0]
    monkeypatch.setattr(sys, "stdin", keyboard), monkeypatch.setattr(type(layer.feed_forward), "forward", interrupted)
    assert cli("run", "ours", "--max-new-tokens", 9)[:2] == (0, f"{first}\n{second}\n")


def test_plot_draws_the_templates_tokens(chat, cli):
    assert cli("plot", "ours", "Hi", "--layer", 2, "--head", 4)[0] == 0
    assert attention_maps(chat, "Hi")["decoder.self_attn"][1][0] == "<|im_start|>"


def test_packed_examples_have_the_loss_and_gradients_of_transformers_on_the_answers_alone(cli):
    model, _ = make("Qwen3")
    task = imported(cli)
    batch = task.encode(asked([("Hi", "the soup"), ("Hi", "the"), ("Hi", "the soup"), (TEXTS[0], "Café")]))
    assert all(item.target[-1] == 2 for item in batch)
    for prompt, target in batch:
        labels = torch.tensor([[-100] * len(prompt) + target])
        (model(torch.tensor([prompt + target]), labels=labels).loss * len(target)).backward()
    rows = []
    for plain in (True, False):
        task = dm_labs.load("ours", device="cpu", plain=plain)
        task.model.embed.register_forward_hook(lambda module, ids, x: rows.append(x.size(0) * x.size(1)))
        TrainingLoss(task)(batch)[0].backward()
        theirs = model.model.layers[0].self_attn.k_proj.weight.grad
        assert torch.allclose(task.model.decoder.layers[0].self_attn.k_proj.weight.grad, theirs, atol=1e-3, rtol=1e-3)
    assert rows[1] < rows[0] / 2


def rows_file():
    rows = "".join(f"soup {n},{answer}\n" for n in range(20) for answer in ("the soup is like the Café", "What is it?"))
    Path("rows.csv").write_text("question,answer\n" + rows, encoding="utf-8")
    return dict(data="rows.csv", start_from="ours", device="cpu", precision="float32", lora_rank=2, lr=0.03)


def test_tuning_lowers_the_loss_and_leaves_a_model_that_needs_no_other(chat):
    options = rows_file()
    before = chat.score("rows.csv", max_new_tokens=8)
    tuned = dm_labs.train("chat", steps=40, system="Be brief", **options)
    state = torch.load("runs/chat/resume.pt")
    assert state["weights"] and all(name.endswith((".A.weight", ".B.weight")) for name in state["weights"])
    shutil.rmtree("ours")
    opened = dm_labs.load("runs/chat", device="cpu")
    after = opened.score("rows.csv", max_new_tokens=8)
    assert after["loss"] < before["loss"] - 1 and (after["examples"], after["prompts"]) == (40, 20)
    train, valid = opened.split(read("chat", "rows.csv"), 0)
    best = state["progress"]["history"][state["progress"]["best"]]
    assert opened.evaluate(valid).loss == pytest.approx(best["valid_loss"], abs=1e-3) and not dict(train).keys() & dict(
        valid
    )
    assert torch.equal(opened.model.embed[0].embed.weight, chat.model.embed[0].embed.weight)
    assert opened.predict("Hi") == tuned.predict("Hi", system="Be brief") != tuned.predict("Hi", system="Other")


def test_conversations_that_open_alike_can_still_be_split(chat):
    examples = [
        ((Message("user", "Hi"), Message("assistant", "Hi"), Message("user", f"soup {n}")), "a") for n in range(20)
    ]
    assert list(map(len, chat.split(examples, 0))) == [18, 2]


def test_rows_with_one_prompt_are_its_references(chat):
    reply = chat.predict("Hi", max_new_tokens=20)[0]["text"]
    Path("a.json").write_text(json.dumps([{"instruction": "Hi", "output": text} for text in ("no such thing", reply)]))
    assert chat.score("a.json", max_new_tokens=20)["bleu"] == pytest.approx(100)


def test_a_stopped_run_answers_and_resumes_even_if_its_base_has_moved(chat, cli, monkeypatch):
    options, step = rows_file(), Trainer.step
    whole = dm_labs.train("chat", steps=16, out="whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Trainer, "step", lambda own, *given: step(own, *given) if own.progress.steps < 9 else signal_stop()
        )
        dm_labs.train("chat", steps=16, **options)
    assert "adapter" in checkpoint.read(Path("runs/chat/model.pt")) and dm_labs.load("runs/chat").predict("Hi")
    os.rename("ours", "moved")
    for extra, cause in (({}, "needs the model in"), ({"start_from": "whole"}, "no longer the model")):
        with pytest.raises(LabError, match=cause):
            dm_labs.train("chat", resume=True, device="cpu", **extra)
    resumed = dm_labs.train("chat", resume=True, start_from="moved", device="cpu")
    assert all(map(torch.allclose, whole.parameters(), resumed.parameters()))
    assert "adapter" not in checkpoint.read(Path("runs/chat/model.pt"))


def test_a_refused_resume_changes_no_byte_of_a_finished_run(chat):
    dm_labs.train("chat", steps=4, **rows_file())
    os.remove("rows.csv")
    before = contents(".")
    for options, cause in (({"lora_rank": 8}, "cannot change"), ({"steps": 8}, "cannot read")):
        with pytest.raises(LabError, match=cause):
            dm_labs.train("chat", resume=True, **options)
        assert contents(".") == before
    shutil.rmtree("ours")
    assert dm_labs.train("chat", resume=True).predict("Hi")  # it has finished, and needs no base


@pytest.mark.parametrize("is_stopped", [False, True])
def test_the_model_is_written_even_if_its_base_changes_during_the_run(chat, monkeypatch, is_stopped):
    options, run = rows_file(), Trainer.run
    expected = dm_labs.train("chat", steps=4, out="undisturbed", **options)

    def disturbed(trainer):
        shutil.copy("undisturbed/model.pt", "ours/model.pt")
        run(trainer)
        if is_stopped:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "run", disturbed)
    with contextlib.suppress(KeyboardInterrupt):
        dm_labs.train("chat", steps=4, **options)
    assert all(map(torch.allclose, expected.parameters(), dm_labs.load("runs/chat", device="cpu").parameters()))


def signal_stop():
    raise KeyboardInterrupt


def test_a_run_needs_a_base_and_cannot_replace_it(chat):
    options = rows_file()
    with pytest.raises(LabError, match="--start-from"):
        dm_labs.train("chat", data="rows.csv")
    with pytest.raises(LabError, match="another --out"):
        dm_labs.train("chat", out="ours", overwrite=True, **options)
    dm_labs.train("chat", steps=1, lora_layers=1, out="upper", **options)
    assert {name.split(".")[2] for name in torch.load("upper/resume.pt")["weights"]} == {"1"}
    full = dm_labs.train("chat", steps=1, **{**options, "lora_rank": 0})
    assert not torch.equal(full.model.embed[0].embed.weight, chat.model.embed[0].embed.weight)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")
@pytest.mark.slow
def test_two_processes_tune_one_adapter(chat):
    rows_file()
    launch = "-m torch.distributed.run --nproc_per_node=2 --rdzv_backend=c10d --local_addr=127.0.0.1"
    command = (
        "--rdzv_endpoint=127.0.0.1:0 -m dm_labs train chat --start-from ours --data rows.csv --steps 3 --device cpu"
    )
    process = start(*launch.split(), *command.split(), GLOO_SOCKET_IFNAME="lo")
    output, progress = process.communicate(timeout=200)
    assert process.returncode == 0 and output.count("best model") == 1, progress
    assert "adapter" not in checkpoint.read(Path("runs/chat/model.pt"))


def test_options_build_the_same_design_from_scratch(cli):
    make("Qwen3")
    design = dict(normalization="rms", activation="swiglu", kv_heads=2, bias="none", qk_norm=True, ngrams=1)
    own = dm_labs.train("generate", steps=2, **{**TINY, "width": 24, "heads": 4, "layers": 2, "ff": 20}, **design)
    own.model.decoder.load_state_dict(imported(cli).model.decoder.state_dict())  # the same parts, of the same sizes
    assert "RMSNorm, 2 key-value heads, query and key norms, biases: none, swiglu, rotary" in own.describe()


def test_the_projects_llama_gives_the_same_reply_as_a_lab_model(cli):
    from dm_projects import p5_llama

    folder = ROOT / "tests/fixtures/projects/llama"
    assert cli("import", folder, "--out", "ours")[0] == 0
    reply = dm_labs.load("ours", device="cpu").predict("Hi", max_new_tokens=8)[0]["text"]
    assert reply and p5_llama.reply(*p5_llama.load_pretrained(str(folder)), "Hi").startswith(reply)


# The two ways in which reasoning models lay out a turn: an empty block before every last answer, as in Qwen3;
# and a block that the prompt opens and a finished turn leaves out, as in DeepSeek's R1.
EMPTY_BLOCK = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if loop.last and m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
OPEN_BLOCK = (
    "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:<think>\n{% endif %}"
)
TRIMMING = "{% for m in messages %}[{{ m.role }}] {{ m.content | trim }} <|im_end|>{% endfor %}" + (
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def conversation_file(*messages, **last):
    listed = [{"role": role, "content": text} for role, text in messages]
    rows = [
        {"messages": [*listed[:-2], {**listed[-2], "content": f"soup {n}"}, {**listed[-1], **last}]} for n in range(20)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return rows[0]["messages"]


def tuned_a_little(**options):
    return dm_labs.train("chat", data="rows.jsonl", start_from="ours", steps=1, device="cpu", **options)


@pytest.mark.parametrize("template", [CHATML, EMPTY_BLOCK, OPEN_BLOCK, TRIMMING])
def test_an_example_is_what_the_template_writes_and_run_prompts_alike(cli, template):
    tokenizer = make(template=template)[1]
    imported(cli)
    messages = conversation_file(("system", "Be brief"), ("user", ""), ("assistant", " Hi\n"))
    task = tuned_a_little()
    ((prompt, target),) = task.encode(read("chat", "rows.jsonl")[:1])
    theirs = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
    assert (
        prompt + target == theirs[: len(prompt + target)]
        and target[-1] == 2
        and 2 not in theirs[len(prompt + target) :]
    )
    assert "soup" not in tokenizer.decode(target) and "Hi" in tokenizer.decode(target)
    asked = task.fit_to_context([Message("user", "soup 0")], dm_labs.settings.options.RunOptions())[1]
    assert asked == (prompt + target)[: len(asked)] and len(asked) >= len(prompt)  # with the rows' system prompt


@pytest.mark.parametrize(
    "template, last",
    [
        (EMPTY_BLOCK, {"reasoning_content": "hm"}),
        (OPEN_BLOCK, {"reasoning_content": "hm"}),
        (OPEN_BLOCK, {"content": "<think>\nhm\n</think>\n\nHi"}),
    ],
)
def test_the_thinking_in_a_file_is_learnt_and_closed(cli, template, last):
    tokenizer = make(template=template)[1]
    imported(cli)
    conversation_file(("user", ""), ("assistant", "Hi"), **last)
    task = tuned_a_little()
    ((prompt, target),) = task.encode(read("chat", "rows.jsonl")[:1])
    text = tokenizer.decode(prompt + target)
    assert text.endswith("<think>\nhm\n</think>\n\nHi<|im_end|>") and text.count("<think>") == 1
    assert task.fit_to_context([Message("user", "soup 0")], dm_labs.settings.options.RunOptions())[1] == prompt


@pytest.mark.parametrize("template", [EMPTY_BLOCK, OPEN_BLOCK])
def test_thinking_can_be_turned_off(cli, template):
    tokenizer, task = make(template=template)[1], imported(cli)
    for thinking in (None, "yes", "no"):
        prompt = task.fit_to_context([Message("user", "Hi")], dm_labs.settings.options.RunOptions(thinking=thinking))[1]
        assert tokenizer.decode(prompt).endswith("<think>\n\n</think>\n\n") == (thinking == "no")


def test_thinking_that_the_template_cannot_hold_and_turns_that_do_not_fit_are_named(chat, capsys):
    turns = [("user", "Café 很好 " * 9), ("assistant", "Hi"), ("user", ""), ("assistant", "Hi")]
    conversation_file(*turns, reasoning_content="hm")
    examples = read("chat", "rows.jsonl")[1::2]
    chat.encode(examples)
    assert "not read: the reasoning_content of 20 answers" in (said := capsys.readouterr().err) and "longer" not in said
    chat.with_max_length(40).encode(examples)
    assert "20 of 20 longer than 40 tokens (--max-length): in 20, earlier turns are left out" in capsys.readouterr().err


def test_words_are_swapped_only_when_asked(chat, monkeypatch):
    Path("rows.jsonl").write_text(json.dumps([{"question": f"the soup {n}", "answer": "the soup"} for n in range(20)]))
    shares = []
    monkeypatch.setattr(
        "dm_labs.data.swapping.with_swaps", lambda examples, share, *_: shares.append(share) or examples
    )
    tuned_a_little(out="as written")
    tuned_a_little(out="swapped", swap_words=0.3)
    assert shares == [0.3]


def test_a_reply_that_is_cut_off_says_so(chat, cli):
    _, printed, said = cli("run", "ours", "Hi", "--max-new-tokens", 2, "--json")
    assert json.loads(printed)["truncated"] and "--max-new-tokens" in said
    assert "--max-new-tokens" in cli("run", "ours", "Hi", "--max-new-tokens", 2)[2]
    _, printed, said = cli("run", "ours", "Hi", "--stop", chat.predict("Hi")[0]["text"][-1], "--json")
    assert not json.loads(printed)["truncated"] and "--max-new-tokens" not in said
