"""The search, the loader and its memory, on the four examples. See docs/benchmarks/tune.md."""
