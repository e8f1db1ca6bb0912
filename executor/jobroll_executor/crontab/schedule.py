"""A line's time fields, checked by cron's rules and put in a form that the admin reads alike.

The admin's own syntax is wider, and gives a meaning to fields that cron ignores or refuses.
"""

import re
import zlib
from typing import NamedTuple

from jobroll_executor.errors import JobrollError

ALIASES = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")

# fmt: off
_MONTHS = ("january", "february", "march", "april", "may", "june",
           "july", "august", "september", "october", "november", "december")
# fmt: on
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_RANGE = re.compile(r"(?:\*|(?P<first>\w+)-(?P<last>\w+))(?:/(?P<step>\d{1,9}))?", re.ASCII)


class Field(NamedTuple):
    label: str
    low: int
    high: int
    cycle: int
    names: tuple[str, ...] = ()

    def value(self, word: str) -> int:
        if re.fullmatch("[0-9]{1,9}", word) and self.low <= int(word) <= self.high:
            return int(word)
        for number, name in enumerate(self.names, self.low):
            if len(word) >= 3 and name.startswith(word.lower()):
                return number
        raise JobrollError(
            f"The {self.label} must be *, a value from {self.low} to {self.high}, a range (1-5), "
            f"a step (*/5 or 1-5/2) or a list of those; got {word!r}."
        )


WEEKDAY = Field("weekday", 0, 7, 7, _WEEKDAYS)
FIELDS = (
    Field("minute", 0, 59, 60),
    Field("hour", 0, 23, 24),
    Field("day of the month", 1, 31, 31),
    Field("month", 1, 12, 12, _MONTHS),
    WEEKDAY,
)


def read_schedule(words: list[str], seed: bytes) -> str:
    """The job's `cron`. `seed` settles cronie's random values, alike on every worker."""
    if not (alias := words[0].lower()).startswith("@"):
        return " ".join(
            ",".join(dict.fromkeys(_item(field, item, seed) for item in word.split(",")))
            for field, word in zip(FIELDS, words, strict=True)
        )
    if alias == "@reboot":
        raise JobrollError(
            "@reboot belongs to one host, and a job may run on any. Start this command from a "
            "systemd unit or the container's entry point, or leave the line with cron."
        )
    if alias not in ALIASES:
        raise JobrollError(f"{words[0]} is not one of {', '.join(ALIASES)}.")
    return alias


def sort_key(cron: str) -> list[tuple[int, str]]:
    """By days and then by time of day, so that moving a time by a little keeps the order."""
    return [
        (int(found[0]) if (found := re.match(r"\d+", word)) else -1, word)
        for word in reversed(cron.split())
    ]


def _item(field: Field, item: str, seed: bytes) -> str:
    if "~" in item:
        return str(_random_value(field, item, seed))
    if not (found := _RANGE.fullmatch(item)):
        field.value(item)
        return item
    if (step := int(found["step"] or 1)) == 0:
        raise JobrollError(f"A step in the {field.label} must be 1 or more; got {item!r}.")
    if not found["first"]:
        # To cron, a step beyond the field's end means the first value alone.
        return item if step <= field.cycle else f"*/{field.cycle}"
    first, last = field.value(found["first"]), field.value(found["last"])
    if first <= last:
        return item
    if field is WEEKDAY and last == 0 and step == 1:
        return f"{first}-7"
    raise JobrollError(
        f"The {field.label} {item!r} runs backwards, and cron never matches it. "
        f"Write {first}-{field.high},{field.low}-{last}, or remove it."
    )


def _random_value(field: Field, item: str, seed: bytes) -> int:
    first, _, last = item.partition("~")
    low = field.value(first) if first else field.low
    high = field.value(last) if last else field.high
    if low > high:
        raise JobrollError(f"The {field.label} {item!r} runs backwards.")
    return low + zlib.crc32(seed + field.label.encode()) % (high - low + 1)
