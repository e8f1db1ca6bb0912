"""Progress goes to standard error, and the figures to standard output."""

from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table


def say(progress: str) -> None:
    click.echo(progress, err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    label, *figures = headings
    table = Table(label, *(Column(each, justify="right") for each in figures), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    # Wide enough never to wrap, so that the table can be pasted as Markdown.
    Console(width=240, markup=False).print(table)
