"""Runs: how they begin, every change of state, their logs, and queries over them."""
