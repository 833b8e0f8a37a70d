"""Benchmarks beside other libraries. `python -m bench --help` lists the speed rows."""
