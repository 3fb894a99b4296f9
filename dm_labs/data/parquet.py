"""Read Parquet, the format of the data sets on the Hugging Face hub."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from dm_labs.data.sources import check_size
from dm_labs.system.console import say
from dm_labs.system.errors import LabError, extra


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1") and b"\0" in data  # a text may start with those letters too


def parquet_rows(data: bytes, name: str, encoding: str | None = None) -> list[dict[str, Any]]:
    arrow, parquet = extra("pyarrow", "parquet"), extra("pyarrow.parquet", "parquet")
    if [int(number) for number in re.findall(r"\d+", arrow.__version__)] < [14, 0, 1]:
        raise LabError('this pyarrow lets a Parquet file run code. Run: python -m pip install "pyarrow>=14.0.1"')
    rows: list[dict[str, Any]] = []
    size = 0
    try:
        file = parquet.ParquetFile(arrow.BufferReader(data))
        check_size(name, 8 * file.metadata.num_rows * file.metadata.num_columns)
        for batch in file.iter_batches(1000):  # a small file can unpack to a huge table
            size += batch.nbytes
            check_size(name, size)
            rows += batch.to_pylist()
        about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise LabError(f"{name} is a cut or damaged Parquet file; download it again") from error
    features = about.get("info", {}).get("features", {})
    for field in file.schema_arrow:
        feature = features.get(field.name) or {}
        if "'names'" in str(feature):
            say(f"{name}: the numbers in {field.name} are read as the names that the file gives them")
        if re.search("json|binary", str(field.type)) or re.search("'names'|'Json'", str(feature)):
            feature = feature or ({"_type": "Json"} if "json" in str(field.type) else {})
            for number, row in enumerate(rows, start=1):
                try:
                    row[field.name] = decoded(row[field.name], feature, encoding or "utf-8")
                except (ValueError, LookupError) as error:
                    raise LabError(f"{name}, row {number}: cannot read its {field.name} ({error})") from None
    return rows


def decoded(value: Any, feature: Any, encoding: str) -> Any:
    """The hub keeps a label as a number, and a message perhaps as JSON text. A column's `feature` says so."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # of a list's items
    if isinstance(value, list):
        return [decoded(item, feature, encoding) for item in value]
    if isinstance(value, dict):
        return {key: decoded(item, feature.get(key, {}), encoding) for key, item in value.items()}
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # a picture, say, which matters only if its column is read
            return value.decode(encoding)
    if isinstance(value, str) and feature.get("_type") == "Json":
        return json.loads(value)
    if isinstance(value, int) and (names := feature.get("names")):
        return names[value] if 0 <= value < len(names) else None  # -1 stands for no label
    return value
