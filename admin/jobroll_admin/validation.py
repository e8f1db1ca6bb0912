"""Pydantic's findings as one sentence that names the field, the rule and the value."""

import re
import reprlib
from collections.abc import Collection
from typing import Annotated

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from jobroll_admin.errors import Refusal
from jobroll_admin.phrases import Phrase, _, joined, verbatim
from jobroll_admin.text import LARGEST_INTEGER, suggestion

Id = Annotated[int, Field(ge=1, le=LARGEST_INTEGER)]

SHOWN = 3
# Pydantic lists all mistakes or none, at over a kilobyte each.
MOST_LISTED = 5000
# The value of a field whose name has one of these is never repeated.
SECRET_WORDS = ("password", "token", "secret", "url")
# The rules that a form in the console can break, by pydantic's name for the mistake. Any other
# keeps pydantic's English.
RULES = {
    "int_parsing": _("be a valid integer"),
    "int_from_float": _("be a valid integer"),
    "float_parsing": _("be a valid number"),
    "date_from_datetime_parsing": _("be a valid date or datetime"),
    "greater_than_equal": _("be greater than or equal to %(ge)s"),
    "less_than_equal": _("be less than or equal to %(le)s"),
    "string_too_long": _("have at most %(max_length)s characters"),
    "too_long": _("have at most %(max_length)s items, not %(actual_length)s"),
    "literal_error": _("be %(expected)s"),
}


def explain(error: ValidationError, known: Collection[str] = ()) -> Phrase:
    """`known` are the field names that a mistyped one is compared with."""
    if (count := error.error_count()) > MOST_LISTED:
        return _(
            "The input has %(n)s mistakes, too many to list. Send a part of it to see them.",
            n=count,
        )
    # A mistyped name also makes the right one missing, so it is told first.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return joined(_sentence(problem, known) for problem in problems[:SHOWN])


def _sentence(problem: ErrorDetails, known: Collection[str]) -> Phrase:
    field = ".".join(part for part in problem["loc"] if isinstance(part, str))
    match problem["type"]:
        case "extra_forbidden":
            hint = suggestion(str(problem["loc"][-1]), known)
            return verbatim(f"{field} is not a known name.{hint}")
        case "missing":
            return _("%(field)s is required.", field=field)
        case "value_error":
            error = problem["ctx"]["error"]
            cause = error.phrase if isinstance(error, Refusal) else verbatim(str(error))
            if str(cause).startswith(field):
                return cause
            return _("%(field)s: %(cause)s", field=field, cause=cause)
    field, rule = field or "The input", _rule(problem)
    is_secret = any(word in field for word in SECRET_WORDS)
    got = "" if is_secret else _("; got %(value)s", value=reprlib.repr(problem["input"]))
    if rule is None:
        return verbatim(f"{field}: {problem['msg']}{got}.")
    return _("%(field)s must %(rule)s%(got)s.", field=field, rule=rule, got=got)


def _rule(problem: ErrorDetails) -> Phrase | None:
    if known := RULES.get(problem["type"]):
        limits = problem.get("ctx", {}).items()
        return Phrase(known.sentence, {name: str(v).removesuffix(".0") for name, v in limits})
    rule = problem["msg"].partition(" should ")[2]
    # What follows is about pydantic's parser, not about the value.
    rule = re.split(", (?:unable to|got|invalid|input|unexpected) ", rule)[0]
    return verbatim(rule) if rule else None
