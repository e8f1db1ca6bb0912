"""Real admins, databases and executors, started and broken for the tests and the benchmarks."""
