"""The benchmarks behind docs/reference/performance.md."""
