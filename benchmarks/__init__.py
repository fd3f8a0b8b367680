"""The benchmarks that produce the tables in docs/performance.md. Run `python -m benchmarks --help`."""
