from dataclasses import dataclass

import click

Figures = dict[str, float]
"""What a measure found, by a label that includes the unit."""


@dataclass(frozen=True)
class Options:
    seconds: int
    warmup: int
    rates: tuple[int, ...]
    size: int
    pyxxl_python: str


def say(progress: str) -> None:
    click.echo(progress, err=True)
