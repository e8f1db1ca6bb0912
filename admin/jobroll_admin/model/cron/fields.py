"""One field of an expression: lists, ranges, steps and names, expanded to the values allowed."""

import re
from dataclasses import dataclass
from functools import lru_cache

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import Phrase, _, verbatim

_ITEM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?|(?=/))(?:/(?P<step>\d+))?", re.ASCII)


@dataclass(frozen=True, eq=False)
class Field:
    label: Phrase
    low: int
    high: int
    names: tuple[str, ...] = ()
    cycle: int | None = None
    """After how many values it starts again; None if it never does."""

    def value(self, word: str) -> int:
        """The number that `word` spells. A name may be cut to three letters or more."""
        if word.isascii() and word.isdigit() and self.low <= int(word) <= self.high:
            return int(word)
        for number, name in enumerate(self.names, self.low):
            if len(word) >= 3 and name.startswith(word):
                return number
        allowed = verbatim(f"{self.low}-{self.high}")
        if self.names:
            first = self.names[0][:3]
            allowed = _(
                "%(range)s (%(n)s is %(name)s) or a name", range=allowed, n=self.low, name=first
            )
        raise Invalid(
            _(
                '%(part)s must be %(allowed)s; got "%(value)s"',
                part=self.label,
                allowed=allowed,
                value=word,
            )
        )


# fmt: off
_MONTHS = ("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
           "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER")
# fmt: on
_WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")

SECOND = Field(_("second"), 0, 59, cycle=60)
MINUTE = Field(_("minute"), 0, 59, cycle=60)
HOUR = Field(_("hour"), 0, 23, cycle=24)
DAY = Field(_("day of month"), 1, 31, cycle=31)
MONTH = Field(_("month"), 1, 12, _MONTHS, cycle=12)
UNIX_WEEKDAY = Field(_("weekday"), 0, 7, _WEEKDAYS, cycle=7)
QUARTZ_WEEKDAY = Field(_("weekday"), 1, 7, _WEEKDAYS, cycle=7)
YEAR = Field(_("year"), 1970, 2199)


@lru_cache(maxsize=4096)
def expand(field: Field, text: str, quartz: bool) -> tuple[int, ...]:
    """Every value that `text` allows, in order."""
    values = {value for item in text.split(",") for value in _expand_item(field, item, quartz)}
    if field.cycle:
        values = {(value - field.low) % field.cycle + field.low for value in values}
    return tuple(sorted(values))


def _expand_item(field: Field, item: str, quartz: bool) -> range:
    """A range that wraps runs on past the field's end, for `expand` to fold back."""
    match = _ITEM.fullmatch(item)
    if not match:
        raise Invalid(
            _(
                "%(part)s must be *, a value, a range (1-5) or a step (*/5), or a list of"
                ' those with no spaces; got "%(value)s"',
                part=field.label,
                value=item,
            )
        )
    first, last, step = match.groups()
    if quartz and first and first.isalpha():
        step = None  # Quartz ignores a step after a name, and imported jobs must fire as they did.

    start = field.value(first) if first else field.low
    stop = field.value(last) if last else start if first and step is None else field.high
    if stop < start:
        if not field.cycle:
            raise Invalid(
                _(
                    'a range of %(part)ss must run forwards; got "%(value)s"',
                    part=field.label,
                    value=item,
                )
            )
        stop += field.cycle

    stride = int(step or 1)
    if quartz and stride == 0:
        return range(start, (start if first else stop) + 1)
    largest = field.high if quartz else field.cycle
    if stride == 0 or (largest and not last and stride > largest):
        raise Invalid(
            _(
                'a step in the %(part)s field must be 1-%(n)s; got "%(value)s". For a '
                'longer interval, give "%(every_field)s" in place of "%(field)s"',
                part=field.label,
                n=str(largest),
                value=item,
                every_field="every",
                field="cron",
            )
        )
    return range(start, stop + 1, stride)
