"""Benchmark commands. docs/figures.md lists their current results."""
