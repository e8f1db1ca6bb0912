"""Getting claimed runs to their executors, and recording what the executors answer."""
