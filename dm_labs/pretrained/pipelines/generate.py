"""Mirrors `Generate.continue_text`."""

from typing import Any

import torch
from transformers import Pipeline


class SlidingWindow(Pipeline):
    """Continues a text of any length: when the context is full, its oldest quarter is dropped."""

    def _sanitize_parameters(self, **options: Any) -> tuple:
        return {}, options, {}

    def preprocess(self, text: str) -> dict:
        return {"text": text, "prompt": self.tokenizer.encode(text, verbose=False) or [self.model.config.eos_token_id]}

    def _forward(self, inputs: dict, max_new_tokens: int = 300, **options: Any) -> dict:
        context = self.tokenizer.model_max_length
        window = inputs["prompt"][-context:]
        written: list = []
        while len(written) < max_new_tokens:
            ids = torch.tensor([window], device=self.device)
            count = min(max_new_tokens - len(written), max(1, context - len(window)))
            output = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options)
            new = output[0, len(window) :].tolist()
            if new[-1] in (self.model.generation_config.eos_token_id or []):
                written += new[:-1]
                break
            written += new
            window += new
            if len(window) > context:
                window = window[-(context * 3 // 4) :]
        return {"text": inputs["text"], "written": written}

    def postprocess(self, outputs: dict) -> list:
        lead = self.tokenizer.encode("a")  # some tokenizers drop the space that a text starts with
        new = self.tokenizer.decode(lead + outputs["written"])[len(self.tokenizer.decode(lead)) :]
        return [{"generated_text": outputs["text"] + new.rstrip("\ufffd")}]  # without half a character
