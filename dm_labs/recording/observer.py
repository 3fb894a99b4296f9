"""See each module that is called, and each torch function, without changing what they compute."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, ContextManager, Iterator, NamedTuple

import torch
import torch.nn as nn
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dm_labs.system.patching import patched

# Out of training these take a fast path, with slightly other numbers. They would leave it if they were observed.
HAVE_A_FAST_PATH = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
ATTENTIONS = ("softmax", "scaled_dot_product_attention", "multi_head_attention_forward")


def unobserved() -> ContextManager[Any]:
    """This also sets aside a default device, so new tensors are on the CPU."""
    return torch._C.DisableTorchFunction()


def observed() -> ContextManager[Any]:
    """Undo `unobserved`, to run the program's own code."""
    return torch._C._EnableTorchFunction()


@functools.lru_cache(maxsize=4096)
def name_of(function: Any) -> str:
    """`x @ y` is matmul, `x.add_(y)` is add, and `x.T` is T."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name.strip("_")


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Also those in lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items[:100]:  # a longer one is plain data, as in torch.tensor(ids)
            yield from tensors_in(item)


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def are_positions(ids: Tensor) -> bool:
    """Positions and segments are looked up as tokens are. But they start near 0, and go up by 1 or stay."""
    if ids.is_floating_point():
        return False
    if ids.dim() != 2 or min(ids.shape) > 2 and torch.equal(ids[1:, 1:], ids[:-1, :-1]):  # relative positions
        return True
    rows = [one for one in (ids, ids.T) if one.size(1) > 2]
    return any(bool(((one.diff().abs() > 1).sum(1) <= 1).all() and (one[:, 0] <= 2).all()) for one in rows) and (
        min(ids.shape) == 1 or bool((ids == ids[:1]).all() or (ids == ids[:, :1]).all() or ids.max() <= max(ids.shape))
    )


def is_lookup(table: Tensor, index: Any) -> bool:
    """An embedding that is written by hand, as weight[ids]."""
    return isinstance(table, nn.Parameter) and table.dim() == 2 and torch.is_tensor(index) and index.dtype == torch.long


class Failure(NamedTuple):
    """A torch function raised an error."""

    error: Exception
    name: str
    shapes: list[tuple[int, ...]]
    numbers: list[int]  # its whole-number arguments, such as a new shape
    largest_id: int | None

    def led_to(self, error: BaseException | None) -> bool:
        return error is not None and (error is self.error or self.led_to(error.__context__))


def failure_of(error: Exception, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Failure:
    tensors = [tensor for tensor in tensors_in((args, kwargs)) if not tensor.is_nested]
    flat = [
        item for given in (*args, *kwargs.values()) for item in (given if isinstance(given, (tuple, list)) else [given])
    ]
    has_ids = name_of(function) == "embedding" and isinstance(error, IndexError)
    shapes = [tuple(tensor.shape) for tensor in tensors]
    return Failure(
        error,
        name_of(function),
        shapes,
        [n for n in flat if type(n) is int],
        int(tensors[0].max()) if has_ids else None,
    )


class Observer(TorchFunctionMode):
    """A subclass overrides `operation` and `call`, which must run what they are given and return its result."""

    keeps_fast_path = True

    def __init__(self) -> None:
        super().__init__()
        self.modules: list[nn.Module] = []  # those that are running, the outermost first
        self.thread = threading.get_ident()
        self.failure: Failure | None = None  # the latest

    def operation(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What this function does with torch is not observed, and nor is the inside of `function`."""
        return function(*args, **kwargs)

    def call(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        return run()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self.operation(func, args, kwargs or {})
        except Exception as error:
            self.failure = failure_of(error, func, args, kwargs or {})
            raise

    def around_call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            is_fast = isinstance(module, HAVE_A_FAST_PATH) and not module.training and self.keeps_fast_path
            is_fast = is_fast and not (torch.is_grad_enabled() and any(w.requires_grad for w in module.parameters()))
            self.modules.append(module)
            try:
                with unobserved() if is_fast else contextlib.nullcontext():
                    return original(module, *args, **kwargs)
            except Exception as error:
                if isinstance(module, nn.Transformer) and not (self.failure and self.failure.led_to(error)):
                    self.failure = failure_of(error, nn.Transformer, args, kwargs)  # it checks its inputs itself
                raise
            finally:
                self.modules.pop()

        if threading.get_ident() != self.thread:
            return original(module, *args, **kwargs)
        return self.call(module, args, kwargs, run)

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        with patched(nn.Module, "__call__", self.around_call), self:
            yield
