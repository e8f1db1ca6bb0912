"""Reading YAML without guessing types.

Every scalar but null stays text, and the field that receives it decides what it means. So `on`,
`08:30`, `007` and `1.10` are never turned into something else on their way to a name or `params`.
Only inside an object given as `params`, where no field can decide, is a JSON literal taken as one.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from jobroll_executor.errors import JobrollError
from jobroll_executor.wire import BODY_LIMIT

NULLS = ("", "~", "null", "Null", "NULL")
JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
MERGE = "<<"
DEEPEST = 20
# Bytes counted for each value that an alias repeats, on top of its text.
OVERHEAD = 8
STAR_HINT = 'Put quotes around a value that starts with *, as in "*/5 * * * *".'
SYNTAX_HINT = (
    "Indent with spaces, not tabs; follow each colon with a plain space; and put quotes around a "
    "value that has a colon or starts with a symbol."
)


def read_documents(data: bytes) -> list[Any]:
    events = yaml.parse(data, yaml.CBaseLoader)
    reader = _Reader(events)
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        return [reader.value(next(events), depth=0) for _ in starts]
    except yaml.MarkedYAMLError as error:
        hint = STAR_HINT if "alias" in (error.context or "") else SYNTAX_HINT
        raise _error(error.problem_mark, f"{error.problem}. {hint}") from None
    except yaml.reader.ReaderError as error:
        raise JobrollError(
            f"byte {error.position}: {error.reason}. Save the file as UTF-8 text."
        ) from None


class _Reader:
    """Builds values from the parser's events, and so can limit depth and aliases as it goes."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._repeated = 0
        self._in_params = False

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _error(event.start_mark, f"there is no anchor &{event.anchor} above this.")
            self._count_expansion(self._anchors[event.anchor], depth, event)
            return self._anchors[event.anchor]
        _check_depth(depth, event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _error(event.start_mark, "put quotes around a value that starts with !.")
        if isinstance(event, yaml.ScalarEvent):
            value: Any = None if event.implicit[0] and event.value in NULLS else event.value
            if self._in_params and event.implicit[0] and JSON_LITERAL.fullmatch(event.value):
                value = json.loads(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for event in self._children():
            key = self.value(event, depth)
            if not isinstance(key, str):
                raise _error(event.start_mark, "a field's name must be text.")
            if key in fields:
                raise _error(event.start_mark, f"{key} is given twice.")
            event_of_value, was_in_params = next(self._events), self._in_params
            self._in_params |= key == "params" and not isinstance(event_of_value, yaml.ScalarEvent)
            fields[key] = self.value(event_of_value, depth)
            self._in_params = was_in_params
            if key == MERGE and not all(isinstance(each, dict) for each in _listed(fields[key])):
                raise _error(event.start_mark, f"{MERGE} must be given sets of fields.")
        for shared in _listed(fields.pop(MERGE, [])):
            fields = shared | fields
        return fields

    def _count_expansion(self, value: Any, depth: int, alias: Any) -> None:
        """A few lines of aliases to aliases can stand for gigabytes."""
        _check_depth(depth, alias)
        self._repeated += OVERHEAD + (len(value) if isinstance(value, str) else 0)
        if self._repeated > BODY_LIMIT:
            raise _error(alias.start_mark, f"aliases expand to more than {BODY_LIMIT:,} bytes.")
        if isinstance(value, dict | list):
            for part in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count_expansion(part, depth + 1, alias)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_depth(depth: int, event: Any) -> None:
    if depth > DEEPEST:
        raise _error(event.start_mark, f"this is nested more than {DEEPEST} deep.")


def _error(mark: Any, problem: str) -> JobrollError:
    return JobrollError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")
