"""Printing. Control characters in what users or handlers wrote are escaped, never obeyed."""

import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TypeVar

import click
import msgspec
from rich.cells import cell_len, set_cell_size

T = TypeVar("T")

# Control characters other than tabs and line ends, and those that reorder text.
CONTROL_CHARACTERS = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
)
COLOURS = {
    **dict.fromkeys(["succeeded", "active"], "green"),
    **dict.fromkeys(["failed", "timed_out", "lost", "missed", "failing", "starved"], "red"),
    **dict.fromkeys(["killed", "skipped", "stopping", "paused", "draining", "unlisted"], "yellow"),
    **dict.fromkeys(["left code", "held"], "yellow"),
}
GAP = "  "
NARROWEST_LAST_COLUMN = 30


def as_text(text: str) -> str:
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def as_line(text: str) -> str:
    return as_text(re.sub("[\t\r\n\u2028\u2029]+", " ", text))


def say(text: str, *, err: bool = False, colour: str | None = None) -> None:
    click.secho(as_line(text), err=err, fg=colour)


def print_json(value: object) -> None:
    text = msgspec.json.format(msgspec.json.encode(value)).decode()
    click.echo(CONTROL_CHARACTERS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())


def print_answer(value: object, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def print_list(
    items: Sequence[T],
    headings: Sequence[str],
    row: Callable[[T], Sequence[object]],
    if_empty: str,
    as_json: bool,
) -> None:
    if as_json:
        print_json(items)
    elif items:
        click.echo(format_table(headings, map(row, items)))
    else:
        say(if_empty, err=True)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """One line a row. On a terminal, the last column is cut to fit."""
    cells = [["-" if v in (None, "") else as_line(str(v)) for v in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)][:-1]
    room = shutil.get_terminal_size().columns - sum(widths) - len(GAP) * len(widths)
    room = max(room, NARROWEST_LAST_COLUMN) if sys.stdout.isatty() else sys.maxsize

    def line(row: Sequence[str]) -> str:
        parts = []
        for heading, cell, width in zip(headings, row, widths, strict=False):
            colour = COLOURS.get(cell) if heading == "STATE" else None
            padding = " " * (width - cell_len(cell))
            parts.append((click.style(cell, fg=colour) if colour else cell) + padding)
        last = row[-1] if cell_len(row[-1]) <= room else set_cell_size(row[-1], room - 1) + "…"
        return GAP.join([*parts, last])

    return "\n".join([click.style(line(headings), bold=True), *map(line, cells)])


def local_time(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" if moment else None


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


@contextmanager
def working(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. Yields a function that changes its text."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(as_line(text))) as status:
        yield lambda text: status.update(Text(as_line(text)))
