"""What a measure is given, and what it gives back."""

from dataclasses import dataclass

Figures = dict[str, float]
"""What a measure found, by a label that includes the unit."""


@dataclass(frozen=True)
class Options:
    seconds: int
    warmup: int
    rates: tuple[int, ...]
    size: int
    pyxxl_python: str
    queues_python: str | None
