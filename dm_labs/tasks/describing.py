"""One line that lists all that a model has, for a report to quote."""

from __future__ import annotations

from dm_labs.tasks.standard import StandardLab


def describe_model(task: StandardLab) -> str:
    s = task.settings
    reads, *rest = task.describe_parts()
    stacks = " + ".join(f"{s.layers} {name}" for name in ("encoder", "decoder") if hasattr(task.model, name))
    parts = [f"width {s.width}", f"{s.heads} heads", f"{stacks} layer(s)", f"feed-forward {s.ff}", f"{s.norm}-norm"]
    extras = {
        "RMSNorm": s.normalization == "rms",
        f"{s.kv_heads} key-value heads": s.kv_heads not in (0, s.heads),
        f"heads of width {s.head_width}": s.head_width not in (0, s.width / s.heads),
        "query and key norms": s.qk_norm,
        f"biases: {s.bias}": s.bias != "all",
        f"LoRA of rank {task.adapter.get('rank')} in the last {task.adapter.get('layers')} layer(s)": task.adapter,
    }
    positions = "no positions" if s.positions == "none" else f"{s.positions} positions"
    parts += [*(name for name, is_there in extras.items() if is_there), s.activation, positions, reads]
    if s.ngram_rows:
        parts.append(f"{s.ngram_rows:,} {'bigram' if s.ngrams == 2 else f'2- to {s.ngrams}-gram'} embeddings")
    total = sum(parameter.numel() for parameter in task.parameters())
    frozen = sum(parameter.numel() for parameter in task.parameters() if not parameter.requires_grad)
    size = f"{total:,} {'pretrained ' if s.imported else ''}parameters" + (f" ({frozen:,} frozen)" if frozen else "")
    return ", ".join([*parts, *rest, size])
