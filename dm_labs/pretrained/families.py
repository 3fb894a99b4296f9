"""The families that can be imported, by the `model_type` of their config.

To add one, write its file, and name it here.
"""

from __future__ import annotations

from dm_labs.pretrained import bert, distilbert, gpt2, llama
from dm_labs.pretrained.family import Family

FAMILIES: dict[str, type[Family]] = {
    "gpt2": gpt2.GPT2,
    "bert": bert.Bert,
    "distilbert": distilbert.DistilBert,
    "llama": llama.Llama,
    "qwen2": llama.Qwen2,
    "qwen3": llama.Qwen3,
}
