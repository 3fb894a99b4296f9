"""Mirrors `Replying.fit_to_context` and `Template.encode`."""

import re
from typing import Any

import torch
from transformers import TextGenerationPipeline
from transformers.pipelines.text_generation import Chat

GUARD = "\ufdd0"  # no text has this character


class FittedChat(TextGenerationPipeline):
    """Replies to a conversation of any length. The oldest turns are left out first, then the last message's middle."""

    def prompt(self, messages: list) -> list:
        """A special token that was typed into a message stays plain text."""
        special = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        pattern = "|".join(map(re.escape, sorted(special, key=len, reverse=True)))
        guarded = [{**one, "content": re.sub(f"(?={pattern})(.)", rf"\1{GUARD}", one["content"])} for one in messages]
        text = self.tokenizer.apply_chat_template(guarded, add_generation_prompt=True, tokenize=False)
        ids = []
        for part in re.split(f"({pattern})", text) if GUARD in text else [text]:
            how = {"add_special_tokens": False, "split_special_tokens": GUARD in part, "verbose": False}
            ids += self.tokenizer(part.replace(GUARD, ""), **how)["input_ids"]
        return ids

    def preprocess(self, chat: Any, max_new_tokens: int = 0, **options: Any) -> dict:
        """It takes a list of messages, or one message's text."""
        if isinstance(chat, str):
            chat = Chat([{"role": "user", "content": chat}])
        messages = list(chat.messages)
        context = self.tokenizer.model_max_length
        room = context - min(max_new_tokens or self.model.generation_config.max_new_tokens, context // 4)
        ids = self.prompt(messages)
        if len(ids) > room:
            while len(ids) > room * 3 // 4 and sum(one["role"] == "user" for one in messages) > 1:
                first, second, *_ = (n for n, one in enumerate(messages) if one["role"] == "user")
                del messages[first:second]
                ids = self.prompt(messages)
        if len(ids) >= context:
            while len(ids) > room:
                text = messages[-1]["content"]
                if not text:
                    raise ValueError("the context has no room beside the system prompt")
                half = int(len(text) * min(0.95, room / len(ids))) // 2
                messages[-1] = {**messages[-1], "content": text[:half] + text[len(text) - half :]}
                ids = self.prompt(messages)
        return {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids)).long(), "prompt_text": chat}

    def _forward(self, inputs: dict, max_new_tokens: int = 0, **options: Any) -> dict:
        free = self.tokenizer.model_max_length - inputs["input_ids"].size(1)
        limit = min(max_new_tokens or self.model.generation_config.max_new_tokens, free)
        return super()._forward(inputs, max_new_tokens=limit, **options)
