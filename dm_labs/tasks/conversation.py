"""A conversation with a chat model: its messages, and the cache of all that the model has read."""

from __future__ import annotations

from typing import Generator

from dm_labs.inference.sampling import continuation
from dm_labs.settings.options import RunOptions
from dm_labs.system.console import say
from dm_labs.system.errors import LabError
from dm_labs.tasks.replying import Replying, lost_turns
from dm_labs.tokenization.templates import Message, shared_start


class Conversation:
    def __init__(self, chat: Replying, options: RunOptions) -> None:
        self.chat = chat
        self.options = options
        self.choose = chat.sampler(options)
        self.messages: list[Message] = []
        self.stepper = chat.stepper()
        self.cached: list[int] = []  # the tokens that the stepper has been given
        self.truncated = False  # whether the last reply was cut off at the limit

    def reply(self, text: str) -> str:
        return "".join(self.stream(text))

    def stream(self, text: str) -> Generator[str, None, None]:
        """The reply, piece by piece. If it is stopped, what was written so far counts as the reply."""
        if not isinstance(text, str):
            raise LabError(f"a message is a string, not {text!r}")
        chat = self.chat.eval()
        asked = [*self.messages, Message("user", text)]
        self.messages, prompt = chat.fit_to_context(asked, self.options)
        if lost_turns(asked, self.messages):
            say("(the context is full, so the oldest turns are forgotten)")
        if self.messages[-1] != asked[-1]:
            say(f"(the message is too long for {chat.settings.max_length:,} tokens: its middle is left out)")
        # A template may write earlier turns otherwise than the model did, so compare the tokens themselves.
        self.stepper.rewind(shared_start(self.cached, prompt[:-1]))
        self.cached = list(prompt)
        completion = chat.new_completion(prompt, self.options)
        tokens = continuation(self.stepper, prompt, chat.settings.max_length, self.choose, chat.device)
        try:
            while not completion.is_done:
                with chat.in_precision(self.options):
                    self.cached.append(next(tokens))
                if piece := completion.add(self.cached[-1]):
                    yield piece
        finally:
            self.messages.append(Message("assistant", completion.text))
            self.truncated = completion.is_truncated
        if self.truncated:
            say(f"\n(the reply is cut off after {completion.limit:,} tokens; see --max-new-tokens)")
