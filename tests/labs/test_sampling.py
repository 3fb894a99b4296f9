import json

import pytest
import torch
from lab_helpers import untrained

from dm_labs import LabError
from dm_labs.data import swapping
from dm_labs.inference.sampling import Completion, draw
from dm_labs.tokenization.templates import Message

ASKED = (Message("user", "Add\n\n1 and 2"),)


@pytest.mark.parametrize(
    "top_p, drawn", [(0.01, {1}), (0.5, {1}), (0.51, {1, 2}), (0.85, {0, 1, 2}), (1, {0, 1, 2, 3})]
)
def test_top_p_keeps_the_fewest_tokens_that_reach_it(top_p, drawn):
    scores, rng = torch.tensor([0.12, 0.501, 0.3, 0.079]).log(), torch.Generator().manual_seed(0)
    assert {draw(scores, 1, 0, rng, top_p) for _ in range(200)} == drawn


@pytest.mark.parametrize(
    "stops, limit, pieces",
    [
        ([], 99, ["a", "你", "E", "n", "E", "N", "D", "b"]),
        (["END", "ND"], 99, ["a", "你", "En"]),
        (["Ex"], 5, ["a", "你", "E"]),
        ([], 3, ["a"]),
    ],
)
def test_text_comes_in_whole_characters_and_never_shows_a_stop_string(stops, limit, pieces):
    writing, tokens = (
        Completion(lambda ids: bytes(ids).decode(errors="ignore"), [0], stops, limit),
        iter("a你EnENDb\0c".encode()),
    )
    given = []
    while not writing.is_done:
        given.append(writing.add(next(tokens)))
    assert list(filter(None, given)) == pieces and writing.text == "".join(pieces)


def test_generate_stops_at_a_string_and_can_be_kept_from_repeating():
    task = untrained("generate")[0]
    free, stopped = (task.predict("The", seed=0, max_new_tokens=99, stop=stop)[0]["text"] for stop in (None, "e"))
    assert stopped == free[: free.index("e", 3)]
    task.model.generator.linear.bias.data += 9
    assert len(set(task.predict("T", temperature=0, max_new_tokens=9, repetition_penalty=99)[0]["text"])) == 10
    for options in ({"stop": ""}, {"top_p": 1.1}, {"system": "a"}):
        with pytest.raises(LabError, match="--"):
            task.predict("The", **options)


@pytest.mark.parametrize(
    "content",
    [
        'question,answer\n"Add\n\n1 and 2",3\n',
        json.dumps([{"instruction": "Add", "input": "1 and 2", "output": 3}, {"instruction": "?", "output": ""}]),
        json.dumps({"instruction": "Add\n\n1 and 2", "output": "3"}),
        json.dumps(
            {"messages": [ASKED[0]._asdict(), {"role": "assistant", "content": [{"type": "text", "text": "3"}]}]}
        ),
        json.dumps([{"conversations": [{"from": "human", "value": ASKED[0].content}, {"from": "gpt", "value": "3"}]}]),
    ],
)
def test_each_form_of_a_chat_file_gives_the_same_example(read_back, content):
    assert read_back(content, "chat") == [(ASKED, "3")]


def test_each_answer_of_a_conversation_is_an_example(read_back):
    messages = [Message(*pair) for pair in zip(["system", "user", "assistant", "user", "assistant", "user"], "sabcde")]
    expected = [(tuple(messages[:2]), "b"), (tuple(messages[:4]), "d")]
    assert read_back(json.dumps([{"messages": [message._asdict() for message in messages]}]), "chat") == expected
    assert (
        read_back(json.dumps([{"system": "s", "history": [["a", "b"]], "instruction": "c", "output": "d"}]), "chat")
        == expected
    )
    with pytest.raises(LabError, match="item 1: each message needs a role"):
        read_back('{"messages": [{"role": "narrator", "content": "x"}]}', "chat")


def test_a_swap_changes_a_copied_phrase_in_the_prompt_and_every_answer_alike():
    asked = (Message("user", "type[coffee shop], food[Thai], area[riverside]"),)
    examples = [(asked, "A Coffee shop with Thai dishes."), (asked, "Thai, in a riverside coffee shop")]
    assert swapping.with_swaps(examples, 0, ["owl"], 2, 0) == examples
    other = (Message("user", "type[owl], food[Owl], area[riverside]"),)
    expected = [(other, "A owl with Owl dishes."), (other, "Owl, in a riverside owl")]
    assert swapping.with_swaps(examples, 1, ["owl"], 2, 0) == expected
    assert swapping.copied_share(examples) > 0.5 > 0 == swapping.copied_share([(asked, "Un café, bien sûr")])
