"""How the time of `bundle` grows with its input: python -m benchmarks.bundle_time"""

import io
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import dm_labs


def programs(size: int) -> "dict[str, dict[str, str]]":
    """Each has about `size` statements, in files named by the inner keys."""
    lines = [f"v{n} = len(str({n}))\n" for n in range(size)]
    parts = {f"part{n}": "".join(lines[n : n + 50]) + "for i in range(2):\n    pass\n" for n in range(0, size, 50)}
    return {
        "one long block": {"main": "import part\nif part.x:\n    " + "    ".join(lines), "part": "x = 1\n"},
        "one long imported file": {"main": "from part import *\nprint(v0)\n", "part": "".join(lines)},
        "many files": {"main": "".join(f"import {name}\n" for name in parts), **parts},
    }


def seconds(files: "dict[str, str]") -> float:
    with tempfile.TemporaryDirectory() as name, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for module, text in files.items():
            Path(name, f"{module}.py").write_text(text)
        start = time.process_time()
        dm_labs.bundle(Path(name, "main.py"), out=Path(name, "out.py"))
        return time.process_time() - start


if __name__ == "__main__":
    seconds({"main": ""})  # the first call also imports the command
    for kind in programs(1):
        small, large = (seconds(programs(size)[kind]) for size in (2_000, 20_000))
        print(f"{kind:24}{small:6.2f} s{large:7.2f} s{large / small:6.1f} times")
