"""Answer two batches at a time on a CPU. A small model's operations are too short to share out among the cores."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Sequence, TypeVar

import torch

from dm_labs.system.console import counting

Batch = TypeVar("Batch")
Answer = TypeVar("Answer")
WORKERS = 2  # more would wait for Python's global lock


def in_workers(work: Callable[[Batch], Answer], batches: Sequence[Batch], device: torch.device) -> list[Answer]:
    """`work` may run in another thread, so it must set torch's modes, such as `no_grad`, by itself."""
    threads = torch.get_num_threads()
    is_per_thread = "backend: OpenMP" in torch.__config__.parallel_info()  # else all share one pool, of a fixed size
    if device.type != "cpu" or not is_per_thread or min(threads, len(batches)) < WORKERS:
        return [work(batch) for batch in counting(batches)]

    def take_share() -> None:
        torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the next line
        torch.set_num_threads(threads // WORKERS)

    pool = ThreadPoolExecutor(WORKERS, initializer=take_share)
    answers = [pool.submit(work, batch) for batch in batches]
    try:
        return [answer.result() for answer in counting(answers)]
    finally:
        for answer in answers:  # after Ctrl-C or an error
            answer.cancel()
        pool.shutdown()
        torch.set_num_threads(threads)  # for threads that start later
