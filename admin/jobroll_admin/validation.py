"""Pydantic's findings as one sentence that names the field, the rule and the value."""

import re
import reprlib
from collections.abc import Collection
from typing import Annotated

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from jobroll_admin.text import LARGEST_INTEGER, suggestion

Id = Annotated[int, Field(ge=1, le=LARGEST_INTEGER)]

SHOWN = 3
# Pydantic lists all mistakes or none, at over a kilobyte each.
MOST_LISTED = 5000
# The value of a field whose name has one of these is never repeated.
SECRET_WORDS = ("password", "token", "secret", "url")


def explain(error: ValidationError, known: Collection[str] = ()) -> str:
    """`known` are the field names that a mistyped one is compared with."""
    if (count := error.error_count()) > MOST_LISTED:
        return f"The input has {count:,} mistakes, too many to list. Send a part of it to see them."
    # A mistyped name also makes the right one missing, so it is told first.
    problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    return " ".join(_sentence(problem, known) for problem in problems[:SHOWN])


def _sentence(problem: ErrorDetails, known: Collection[str]) -> str:
    field = ".".join(part for part in problem["loc"] if isinstance(part, str))
    match problem["type"]:
        case "extra_forbidden":
            return f"{field} is not a known name.{suggestion(str(problem['loc'][-1]), known)}"
        case "missing":
            return f"{field} is required."
        case "value_error":
            reason = str(problem["ctx"]["error"])
            return reason if reason.startswith(field) else f"{field}: {reason}"
        case _:
            _, should, rule = problem["msg"].partition(" should ")
            # What follows is about pydantic's parser, not about the value.
            rule = re.split(", (?:unable to|got|invalid|input|unexpected) ", rule)[0]
            subject = field or "The input"
            rule = f"{subject} must {rule}" if should else f"{subject}: {problem['msg']}"
            if any(word in field for word in SECRET_WORDS):
                return f"{rule}."
            return f"{rule}; got {reprlib.repr(problem['input'])}."
