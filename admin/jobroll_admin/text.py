"""Text from outside: made fit to store, or refused with the reason."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from jobroll_admin.errors import Invalid

NAME_LIMIT = 255
# The most that a column for an id or a count can hold.
LARGEST_INTEGER = 2**63 - 1
# PostgreSQL refuses NUL, and no database takes half of a surrogate pair.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
CONTROL = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def storable(text: str, limit: int) -> str:
    """For text that cannot be refused, such as a result: mend it and cut it."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return UNSTORABLE.sub("\ufffd", text)


def clean_name(value: str, what: str) -> str:
    name = value.strip()
    if not name:
        raise Invalid(f"{what} must not be blank.")
    if len(name) > NAME_LIMIT:
        raise Invalid(f"{what} must be at most {NAME_LIMIT} characters; got {len(name)}.")
    if CONTROL.search(name):
        raise Invalid(f"{what} must not contain control characters; got {name!r}.")
    return name


def suggestion(word: str, known: Iterable[str]) -> str:
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
