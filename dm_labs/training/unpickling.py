"""Read tensors and plain values from a PyTorch file, and never run code from it, on any version of torch."""

from __future__ import annotations

import pickle
import warnings
import zipfile
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import torch

HARMLESS = {"collections.OrderedDict", "torch._utils._rebuild_tensor_v2", "numpy.dtype", "_codecs.encode"}


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return lambda dtype, data: np.frombuffer(data, dtype)[0].item()
        if f"{module}.{name}" in HARMLESS or (module == "torch" and name.endswith("Storage")):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name} is neither a tensor nor a plain value")


def load_plain_values(file: BinaryIO) -> Any:
    archive = zipfile.ZipFile(file)
    if archive.testzip():  # torch.load does not look at the checksums
        raise ValueError("a checksum is wrong")
    if any(name.endswith("constants.pkl") for name in archive.namelist()):
        raise ValueError("it is a TorchScript program")
    file.seek(0)
    if file.read(4) != b"PK\x03\x04":  # torch would take it for its older format
        raise ValueError("it does not start as a zip file")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options: dict[str, Any] = {}
        if torch.__version__ >= "1.13":
            options["weights_only"] = False
            try:
                file.seek(0)
                return torch.load(file, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                pass  # torch 1.13 refuses floats, and all refuse a NumPy number, which some saved options are
        file.seek(0)
        reader = SimpleNamespace(__name__="plain", Unpickler=PlainUnpickler)
        return torch.load(file, map_location="cpu", pickle_module=reader, **options)
