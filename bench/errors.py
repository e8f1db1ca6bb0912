class BenchError(Exception):
    """A measure could not be taken. A slow result is a figure, never an error."""
