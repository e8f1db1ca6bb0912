"""Benchmarks. README.md has the commands and the method."""
