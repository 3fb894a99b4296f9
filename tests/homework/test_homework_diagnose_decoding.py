"""`diagnose` compares decoding with training: it is quiet on every sound way to decode, and finds each bug's line."""

import pytest
import torch
from diagnose_helpers import alarms, diagnosed, written

from dm_labs.homework.diagnosing.decoding import DECODING

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2"),
    pytest.mark.filterwarnings("ignore"),
]

CALL, GREEDY, APPEND = "scores = model(ids)", "last.argmax(-1, keepdim=True)", "ids = torch.cat([ids, token], 1)"
PROMPT = "[[START, 7, 23]]"
SAMPLING = (GREEDY, "torch.multinomial((last / 0.8).softmax(-1), 1)")
TOP_K = (GREEDY, "(best := last.topk(5)).indices.gather(1, torch.multinomial(best.values.softmax(-1), 1))")
CACHE = (CALL, "scores = model(ids, caches=caches, start=start)", APPEND, "start, ids = start + ids.size(1), token")
LAST_ONLY = (CALL, "scores = model.out(model.hidden(ids)[:, -1])", "scores[:, -1]", "scores")
FILLING = (
    *(PROMPT, "[[START, 7, 23] + [PAD] * 8]", "for _ in range(6)", "for at in range(2, 8)"),
    *("scores[:, -1]", "scores[:, at]", APPEND, "ids[:, at + 1] = token[:, 0]"),
)
LEFT_PADDED = (PROMPT, "[[START, 7, 23, 9, 40], [PAD, PAD, START, 5, 31]]")
RELOADED = ("model.eval()", "trained, model = model, GPT()\nmodel.load_state_dict(trained.state_dict())\nmodel.eval()")
UNTRAINED = ("range(3)", "range(0)")
MASK = "tril(k.size(1) - q.size(1))"
NO_MASK = (MASK, f"{MASK} | (not self.training)")
BEAMS = (
    *("caches, start = ([], []), 0", "caches, start = None, torch.zeros(1)"),
    *(f"token = {GREEDY}", "start, best = (start[:, None] + last.log_softmax(-1)).flatten().topk(3)"),
    *(APPEND, "ids = torch.cat([ids[best // VOCAB], best[:, None] % VOCAB], 1)"),
)
DEEPER = ("16, 2, 1, 1", "16, 2, 1, 2", "range(2)", "range(1)")
WRITE = "written = torch.cat([written, model(src, written)[:, -1:].argmax(-1)], 1)"
LENGTH_FIRST = (
    *(", batch_first=True)\n", ")\n", "(side, batch_first=True)", "(side)", "tgt.size(1)", "len(tgt)"),
    *("arange(len(tgt))", "arange(len(tgt))[:, None]", "arange(src.size(1))", "arange(len(src))[:, None]"),
    *("src == PAD", "src.T == PAD", "tgt[:, :-1]", "tgt[:-1]", "tgt[:, 1:]", "tgt[1:]", "src[:1]", "src[:, :1]"),
    *(WRITE, "written = torch.cat([written, model(src, written)[-1:].argmax(-1)])"),
)

SOUND = {
    "greedy": ("completer",),
    "sampling": ("completer", *SAMPLING),
    "top-k": ("completer", *TOP_K),
    "top-p": ("completer", GREEDY, "(best := last.softmax(-1).sort(descending=True)).indices.gather(1, "
              "torch.multinomial(best.values * (best.values.cumsum(-1) < 0.9), 1))"),
    "a distribution": ("completer", GREEDY, "torch.distributions.Categorical(logits=last).sample()[:, None]"),
    "outside torch": ("completer", GREEDY, "torch.tensor([[last.detach().numpy()[0].argsort()[-2]]])"),
    "a penalty for repeats": ("completer", "token = last", "last[0, ids[0]] -= 9\n        token = last"),
    "a cache": ("completer", *CACHE),
    "a cache, for several texts": ("completer", *CACHE, *SAMPLING, PROMPT, "[[START]]", "complete(model))",
                                   "[complete(model) for _ in range(3)])"),
    "only the last position is scored": ("completer", *LAST_ONLY),
    "that, with as many tokens as features": ("completer", *LAST_ONLY, "2, 60", "2, 16", PROMPT, "[[START]]"),
    "filling a padded row": ("completer", *FILLING),
    "left padding with a mask": ("completer", *LEFT_PADDED, CALL, "scores = model(ids, real=ids != PAD)"),
    "a sliding window": ("completer", "range(6)", "range(20)", CALL, "scores = model(ids[:, -12:])"),
    "beam search": ("completer", *BEAMS),
    "a model that was loaded": ("completer", *RELOADED),
    "mixed precision": ("completer", "print(complete", "with torch.autocast('cpu'):\n    print(complete"),
    "nn.Transformer": ("translator", *DEEPER),
    "an encoder as wide as its table": ("translator", *DEEPER, "2, 30", "2, 18", "nn.Embedding(20", "nn.Embedding(40",
        "        y = self.target(tgt) + self.places(torch.arange(tgt.size(1)))\n", "", "decoder(y,",
        "decoder(self.target(tgt) + self.places(torch.arange(tgt.size(1))),",
        "with torch.no_grad():", "with torch.enable_grad():"),
    "a whole batch": ("translator", *DEEPER, "src[:1]", "src", "[[START]]", "[[START]] * len(src)"),
    "length first": ("translator", *DEEPER, *LENGTH_FIRST),
}  # fmt: skip


@pytest.mark.parametrize("edits", SOUND.values(), ids=SOUND)
def test_sound_decoding_is_compared_with_training_and_raises_no_alarm(tmp_path, edits):
    findings = diagnosed(written(tmp_path, *edits))
    assert alarms(findings) == {}
    assert findings["decoding_differs"].verdict == "ok", findings["decoding_differs"]


# The finding, its verdict, a part of the line that it must name, and the script with its edits.
BUGS = [
    ("wrong_position", "wrong", "last = ", "completer", "scores[:, -1]", "scores[:, 0]"),
    ("wrong_position", "wrong", "last = ", "completer", "scores[:, -1]", "scores[:, -2]", *SAMPLING),
    ("wrong_position", "wrong", "scores = ", "completer", *LAST_ONLY, "(ids)[:, -1]", "(ids)[:, -2]"),
    ("wrong_position", "wrong", "last = ", "completer", *FILLING, "scores[:, at]", "scores[:, -1]"),
    ("wrong_position", "wrong", "last = ", "completer", "scores[:, -1]", "scores[:, 0]", *UNTRAINED),
    ("wrong_position", "wrong", "written = torch.cat", "translator", *LENGTH_FIRST, "[-1:].argmax", "[:1].argmax"),
    ("wrong_token", "wrong", "token = ", "completer", "last.argmax", "last.argmin"),
    ("wrong_token", "wrong", "token = ", "completer", GREEDY, f"({GREEDY} - 1).abs()"),
    ("wrong_token", "wrong", "token = ", "completer", GREEDY, "torch.multinomial(last.topk(9).values.softmax(-1), 1)"),
    ("wrong_token", "wrong", "token = ", "completer", GREEDY, "scores.argmax(1)[:, -1:]"),
    ("wrong_token", "wrong", "start, best", "completer", *BEAMS, "topk(3)", "topk(3, largest=False)", "range(6)",
     "range(2)", "(start[:, None] + last.log_softmax(-1)).flatten()", "last[0]"),
    ("wrong_token", "wrong", "token = ", "completer", "last.argmax", "last.argmin", PROMPT, f"{PROMPT} * 2"),
    ("wrong_token", "wrong", "token = ", "completer", GREEDY,
     "last.softmax(-1).scatter(1, last.sort().indices[:, :30], 0).argmin(-1, keepdim=True)"),
    ("wrong_token", "wrong", "token = ", "completer", *SAMPLING, "softmax(-1), 1", "softmax(0), 1"),
    ("prefix_lost", "wrong", "scores = ", "completer", APPEND, "ids = token"),
    ("prefix_lost", "wrong", "scores = ", "completer", *CACHE, "caches=caches, ", "", *UNTRAINED),
    ("prefix_lost", "suspect", "scores = ", "completer", CALL, "scores = model(ids[:, -3:])"),
    ("prefix_lost", "suspect", "scores = ", "completer", CALL, "scores = model(ids[:, :3])"),
    ("prefix_lost", "wrong", "written = torch.cat", "translator", "(src, written)", "(src, written[:, -1:])"),
    ("prefix_lost", "wrong", "scores = ", "completer", "[ids, token]", "[ids[:, :3], token]", *UNTRAINED),
    ("decoding_mask", "wrong", "scores = ", "completer", *NO_MASK),
    ("decoding_mask", "wrong", "scores = ", "completer", *NO_MASK, *LAST_ONLY, *RELOADED, PROMPT, "[[START]]"),
    ("decoding_mask", "suspect", "scores = ", "completer", *NO_MASK, *LAST_ONLY, *UNTRAINED),
    ("wrong_position", "wrong", "scores = ", "completer", *LAST_ONLY, "(ids)[:, -1]", "(ids)[:, -2]", *UNTRAINED),
    ("decoding_mask", "suspect", "scores = ", "completer", *NO_MASK, *UNTRAINED),
    ("decoding_mask", "wrong", "written = torch.cat", "translator", *DEEPER, "tgt_mask=future",
     "tgt_mask=future if self.training else None"),
    ("cache_positions", "wrong", "scores = ", "completer", *CACHE, "start=start", "start=0"),
    ("cache_positions", "wrong", "scores = ", "completer", *CACHE, MASK, "tril()", *RELOADED),
    ("padded_prompt", "wrong", "scores = ", "completer", PROMPT, "[[START, 7, 23, PAD, PAD]]"),
    ("padded_prompt", "wrong", "scores = ", "completer", *LEFT_PADDED),
    ("dropout_in_decoding", "wrong", "scores = ", "completer", "model.eval()", ""),
    ("dropout_in_decoding", "wrong", "scores = ", "completer", "model.eval()", "", *UNTRAINED),
    ("dropout_in_decoding", "wrong", "F.dropout", "completer", "self.drop(", "F.dropout("),
    ("start_token", "suspect", "scores = ", "completer", PROMPT, "[[7, 23]]"),
    ("start_token", "wrong", "written = torch.cat", "translator", "[[START]]", "[[END]]"),
    ("source_tokens", "suspect", "written = torch.cat", "translator", "src[:1]", "torch.tensor([[5, 9, 7, 20]])"),
    ("decoding_differs", "suspect", "scores = ", "completer", CALL, "scores = model(ids, start=1)"),
    ("decoding_differs", "suspect", "written = torch.cat", "translator", "src[:1]", "src", "[[START]]",
     "[[START]] * len(src)", "padding = src == PAD", "padding = src == PAD if self.training else None"),
]  # fmt: skip


@pytest.mark.parametrize("name, verdict, code, edits", [(*row[:3], row[3:]) for row in BUGS])
def test_a_decoding_bug_is_found_at_its_line_and_nothing_else_is(tmp_path, name, verdict, code, edits):
    findings = diagnosed(written(tmp_path, *edits))
    assert alarms(findings) == {name: verdict}
    assert code in findings[name].code


def test_every_decoding_finding_has_a_bug_in_the_table():
    assert {row[0] for row in BUGS} == set(DECODING)


def test_what_needs_training_is_unchecked_in_a_script_that_only_decodes(tmp_path):
    findings = diagnosed(written(tmp_path, "completer", *UNTRAINED))
    passed = {name for name, finding in findings.items() if finding.verdict != "unchecked"}
    assert passed == {"dropout_in_decoding", "wrong_position", "wrong_token", "prefix_lost", "decoding_mask"}
    assert alarms(findings) == {}


def test_a_sound_validation_says_nothing_of_a_decoding_that_was_not_reached(tmp_path):
    findings = diagnosed(written(tmp_path, "translator", ", decode(src[:1])", ""))
    assert findings["dropout_in_validation"].verdict == "ok"
    assert {findings[name][1:3] for name in DECODING} == {("unchecked", "No decoding was reached.")}
