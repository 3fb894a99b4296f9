"""Speed, memory and quality, each beside a baseline. Run one with `python -m benchmarks.NAME`."""
