"""The benchmarks behind docs/reference/performance.md.

A benchmark that misses its target says where the time goes. Those profiles are from the machine
that the page names, and from `perf record`, which itself slows a run by up to 40%.
"""
