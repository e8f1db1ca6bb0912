"""Text from outside: made fit to store, or refused with the reason."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _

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
        raise Invalid(_("%(field)s must not be blank.", field=what))
    if len(name) > NAME_LIMIT:
        raise Invalid(
            _(
                "%(field)s must be at most %(limit)s characters; got %(n)s.",
                field=what,
                limit=NAME_LIMIT,
                n=len(name),
            )
        )
    if CONTROL.search(name):
        raise Invalid(
            _(
                "%(field)s must not contain control characters; got %(value)s.",
                field=what,
                value=repr(name),
            )
        )
    return name


def clean_app_name(value: str, what: str) -> str:
    if (name := clean_name(value, what)) == "*":
        raise Invalid(
            _("%(field)s must not be *, which stands for every app in a role.", field=what)
        )
    return name


def suggestion(word: str, known: Iterable[str]) -> str:
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
