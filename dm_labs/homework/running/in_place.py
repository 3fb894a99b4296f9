"""Run code in the student's own process, as a `with` block does, and leave their files and models as they were."""

from __future__ import annotations

import contextlib
import copy
import gc
import logging
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Iterable, Iterator
from unittest import mock

import torch
import torch.nn as nn
from torch.optim import Optimizer, lr_scheduler

from dm_labs.homework.running import guard
from dm_labs.homework.running.scratch import Scratch, folders_to_copy, new_scratch
from dm_labs.system.folders import quietly

MOST_FROZEN_BYTES = 2**30  # beyond this, weights that do not learn are not worth a second copy in memory


@contextlib.contextmanager
def in_scratch_copy() -> Iterator[guard.Guard]:
    """Of the current folder. Threads that run already, such as Jupyter's, are left alone."""
    here = Path(os.path.realpath("."))
    temporary = tempfile.mkdtemp(prefix="dm-")  # not in the scratch folder: a library may go on using it
    with contextlib.ExitStack() as undo:
        undo.callback(lambda: guard.DELETED.append(str(scratch.files)))
        scratch = undo.enter_context(new_scratch(here))
        scratch.fill(folders_to_copy(here))
        rules = guard.Rules([os.path.realpath(temporary), *guard.shared_folders([here])])
        variables = guard.variables_for(scratch, rules, [*filter(None, [os.environ.get("PYTHONPATH")])])
        undo.callback(quietly, Path(temporary).rmdir)
        undo.callback(os.chdir, os.getcwd())
        undo.enter_context(mock.patch.dict(os.environ, variables, TMPDIR=temporary))
        undo.enter_context(mock.patch.object(tempfile, "tempdir", temporary))
        undo.enter_context(mock.patch.object(sys, "dont_write_bytecode", True))
        undo.enter_context(mock.patch.object(sys, "path", [folder or str(here) for folder in sys.path]))
        os.chdir(scratch.copy_of(here))
        others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
        keeper = guard.Guard(scratch, rules, {}, exempt=others)
        undo.callback(lead_back, scratch, file_logs())
        with keeper.guarding():
            yield keeper


def file_logs() -> list[Any]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    return [handler for handler in handlers if isinstance(handler, logging.FileHandler) and handler.stream]


def lead_back(scratch: Scratch, earlier_logs: list[Any]) -> None:
    """Paths and log files that the block made must lead to the real files from now on."""
    variables = vars(sys.modules["__main__"])
    for name, value in list(variables.items()):
        if type(value) in (str, type(Path())) and str(value).startswith(str(scratch.files)):
            variables[name] = type(value)(scratch.with_original_paths(str(value)))
    for handler in (handler for handler in file_logs() if handler not in earlier_logs):
        handler.baseFilename = scratch.with_original_paths(handler.baseFilename)
        handler.setStream(None).close()  # its next record opens the real file


def all_that_trains() -> list[Any]:
    """Every module, weight, optimiser and schedule in this process."""
    kinds = (nn.Module, Optimizer, lr_scheduler.LRScheduler, lr_scheduler.ReduceLROnPlateau, torch.Tensor)
    found = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
    return [one for one in found if type(one) is not torch.Tensor or one.is_leaf and one.requires_grad]


@contextlib.contextmanager
def restored(objects: Iterable[Any]) -> Iterator[None]:
    """Put back their weights, gradients, buffers, modes and states."""
    with contextlib.ExitStack() as undo:
        tensors = {}
        for one in objects:
            if isinstance(one, nn.Module) and "_buffers" in vars(one):
                tables: list[dict[str, Any]] = [one._parameters, one._buffers]
                tensors.update({id(tensor): tensor for table in tables for tensor in table.values()})
                undo.callback(setattr, one, "training", one.training)
                for table in tables:
                    undo.callback(refill, table, dict(table))
            elif isinstance(one, Optimizer) and "state" in vars(one):
                undo.callback(refill, one.state, {weight: copy.deepcopy(state) for weight, state in one.state.items()})
                for group in one.param_groups:
                    undo.callback(refill, group, dict(group))
            elif isinstance(one, torch.Tensor):
                tensors[id(one)] = one
            else:
                undo.callback(refill, vars(one), dict(vars(one)))
        plain = [one for one in tensors.values() if type(one) in (torch.Tensor, nn.Parameter)]
        plain = [one for one in plain if not (one.is_meta or one.is_sparse or one.is_inference())]
        frozen = {id(one): one for one in plain if type(one) is nn.Parameter and not one.requires_grad}
        too_large = (
            frozen if sum(one.numel() * one.element_size() for one in frozen.values()) > MOST_FROZEN_BYTES else {}
        )
        for tensor in (one for one in plain if id(one) not in too_large):
            gradient = tensor.grad if tensor.is_leaf else None
            numbers = tensor.detach().to("cpu", copy=True)
            undo.callback(put_back, tensor, tensor.data, numbers, None if gradient is None else gradient.clone())
        yield


def refill(table: dict[Any, Any], contents: dict[Any, Any]) -> None:
    table.clear()
    table.update(contents)


def put_back(tensor: torch.Tensor, storage: torch.Tensor, numbers: torch.Tensor, gradient: Any) -> None:
    """Through `.data`, so that a backward pass that is still to come is not disturbed."""
    if tensor.is_leaf:
        tensor.grad = None
    tensor.data = storage  # `model.to(device)` gives it another
    if not torch.equal(storage.cpu(), numbers):
        storage.copy_(numbers)
    if gradient is not None:
        tensor.grad = gradient
