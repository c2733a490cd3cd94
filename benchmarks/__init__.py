"""Every measured figure of docs/evidence.md. `python -m benchmarks` lists them."""
