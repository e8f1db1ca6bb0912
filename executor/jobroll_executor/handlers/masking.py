"""Applies the application's log filters and masking to the text that goes into a run's log.

The admin stores that log, so it must not hold a secret that the application keeps out of its own.
Applications mask with a filter or a formatter on a log handler. Both are found here, also behind
a `QueueHandler` or a `MemoryHandler`.
"""

import copy
import gc
import json
import logging
import re
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO, TypeVar

if TYPE_CHECKING:
    from logging.handlers import QueueListener

T = TypeVar("T")

Route = tuple[logging.Handler, ...]
"""A logger's handler, and any that it passes records on to."""

_STANDARD = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
_listeners: "weakref.WeakKeyDictionary[logging.Handler, QueueListener | None]"
_listeners = weakref.WeakKeyDictionary()


@dataclass(slots=True)
class Observed:
    """What the application's handlers did with one record."""

    record: logging.LogRecord
    filtered: dict[logging.Handler, object] = field(default_factory=dict)
    """What each one's filters returned. A filter may count or sample, so it is not asked twice."""
    printed: list[str] = field(default_factory=list)
    """What they wrote to stdout and stderr."""

    def __call__(self, text: str) -> None:
        self.printed.append(text)


class ConsoleHandler(logging.StreamHandler[TextIO]):
    """The console log of a worker whose application has put no handler on the root logger."""

    def filter(self, record: logging.LogRecord) -> bool:
        # If one of the application's handlers may mask the record, this one must not print it.
        routes = _routes(logging.getLogger(record.name))
        if any(each.filters or _formats_itself(each) for route in routes for each in route):
            return False
        return bool(super().filter(record))


def format_record(logger: logging.Logger, observed: Observed) -> str:
    """The record as a line of the run's log, or nothing if the application's filters drop it."""
    record = observed.record
    try:
        record, handlers, is_dropped = _apply_filters(logger, observed)
        if is_dropped:
            return ""
        printed = "".join(observed.printed).removesuffix("\n")
        return (_masked(record, handlers, printed) or _STANDARD.format(record)) + "\n"
    except Exception as error:  # As in logging itself, a bad format never fails the caller.
        return f"Cannot format {record.msg!r} at {record.pathname}:{record.lineno}: {error}\n"


def mask_traceback(module_name: str, error: BaseException, text: str) -> str:
    """The traceback as it would come out if that module had logged it as a message."""
    names = vars(sys.modules[module_name]) if module_name in sys.modules else {}
    loggers = [each for each in list(names.values()) if issubclass(type(each), logging.Logger)]
    for logger in dict.fromkeys([*loggers, logging.getLogger(module_name)]):
        text = _mask_traceback_as(logger, error, text)
    return text


def _mask_traceback_as(logger: logging.Logger, error: BaseException, text: str) -> str:
    try:
        for route in _routes(logger):
            if formatter := route[-1].formatter:
                shown = formatter.formatException((type(error), error, error.__traceback__))
                if isinstance(shown, str) and str(error) in text and not _keeps(shown, str(error)):
                    text = shown + "\n"
        # At INFO, so that it does not count towards a filter's limit on mail about errors.
        record = logging.LogRecord(logger.name, logging.INFO, "", 0, text.rstrip("\n"), (), None)
        if isinstance(answer := logger.filter(record), logging.LogRecord):
            record = answer
        record, handlers, _ = _apply_filters(logger, Observed(record))
        return (_masked(record, handlers, "") or record.getMessage()) + "\n"
    except Exception:  # A filter may expect attributes that only the application's records have.
        return text


def listener_of(handler: logging.Handler) -> "QueueListener | None":
    """The listener in this process that empties a `QueueHandler`'s queue."""
    module = sys.modules.get("logging.handlers")
    if not (module and isinstance(handler, module.QueueHandler)):
        return None
    if handler not in _listeners:
        # Only `dictConfig` records a link from the handler to its listener.
        found = (each for each in instances_of(module.QueueListener) if each.queue is handler.queue)
        _listeners[handler] = next(found, None)
    return _listeners[handler]


def instances_of(kind: type[T]) -> list[T]:
    # `isinstance` would make lazy proxies, such as Django's, evaluate themselves.
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _routes(logger: logging.Logger | None) -> Iterator[Route]:
    while logger:
        for handler in logger.handlers:
            if not isinstance(handler, ConsoleHandler | logging.NullHandler):
                yield from _routes_through(handler)
        logger = logger.parent if logger.propagate else None


def _routes_through(handler: logging.Handler) -> list[Route]:
    listener, target = listener_of(handler), getattr(handler, "target", None)
    targets = listener.handlers if listener else [target] * isinstance(target, logging.Handler)
    onward = [route for each in targets if each for route in _routes_through(each)]
    return [(handler, *route) for route in onward or [()]]


def _apply_filters(
    logger: logging.Logger, observed: Observed
) -> tuple[logging.LogRecord, list[logging.Handler], bool]:
    """Returns the changed record, the handlers whose filters saw it, and whether to drop it.

    Filters also divide records among handlers, by level or name. So it is dropped only if no
    handler takes it, or if one refuses it for what it says.
    """
    record, filtered = copy.copy(observed.record), observed.filtered
    routes = [(max(each.level for each in route), route) for route in _routes(logger)]
    # A run's log takes INFO even if no handler does. It then obeys those with the lowest level.
    level = max(record.levelno, min((level for level, _ in routes), default=0))

    def passes(handler: logging.Handler) -> bool:
        nonlocal record
        if handler not in filtered:
            filtered[handler] = handler.filter(record)
        # From Python 3.12 on, a filter may return a changed copy.
        answer = filtered[handler]
        if isinstance(answer, logging.LogRecord) and answer is not observed.record:
            record = copy.copy(answer)
        return bool(answer)

    relevant = [route for route_level, route in routes if route_level <= level]
    passed = [all(map(passes, route)) for route in relevant]
    refusing = [handler for handler, answer in filtered.items() if not answer]
    is_dropped = bool(refusing) and (
        not any(passed) or any(_takes_without_text(each, record) for each in refusing)
    )
    return record, [each for route in relevant for each in route], is_dropped


def _takes_without_text(handler: logging.Handler, record: logging.LogRecord) -> bool:
    blank = copy.copy(record)
    blank.msg, blank.message, blank.args = "", "", ()
    return bool(handler.filter(blank))


def _masked(record: logging.LogRecord, handlers: list[logging.Handler], printed: str) -> str | None:
    """The application's own rendering of the record, if that hides any of it."""
    message = record.getMessage()
    parts = [message, str(record.exc_info[1])] if record.exc_info else [message]
    renderings = [printed] if printed else []
    for handler in filter(_formats_itself, handlers):
        try:
            renderings.append(handler.format(copy.copy(record)))
        except Exception:
            continue  # Then the application's log has no such line either.
    hiding = [text for text in renderings if not all(_keeps(text, part) for part in parts)]
    if not hiding:
        return None
    words = _words(" ".join(parts))
    return max(hiding, key=lambda text: (words - _words(text)).total())


def _formats_itself(handler: logging.Handler) -> bool:
    has_own_method = type(handler).format is not logging.Handler.format
    return has_own_method or type(handler.formatter) not in (logging.Formatter, type(None))


def _keeps(rendering: str, text: str) -> bool:
    """Whether the text is all there, if perhaps escaped as by a JSON or key=value formatter."""
    if text in rendering:
        return True
    escaped = json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)
    return any(form[1:-1] in rendering for form in escaped)


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))
