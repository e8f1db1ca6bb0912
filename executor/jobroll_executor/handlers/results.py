"""Turns what a handler returned or raised into the result of its run."""

import asyncio
import traceback
from types import AsyncGeneratorType, GeneratorType, TracebackType

import msgspec

from jobroll_executor.errors import Fail, Interrupted, Retry, Snooze
from jobroll_executor.handlers.arguments import as_builtin
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.handlers.masking import mask_traceback
from jobroll_executor.handlers.monitoring import report_exception
from jobroll_executor.handlers.runlog import Write, storable
from jobroll_executor.run import Run
from jobroll_executor.wire import MESSAGE_LIMIT, Result

_encoder = msgspec.json.Encoder(enc_hook=as_builtin)


def as_message(text: str) -> str:
    return storable(text if len(text) <= MESSAGE_LIMIT else text[: MESSAGE_LIMIT - 3] + "...")


def success(run: Run, value: object) -> Result:
    if value is None:
        return Result(run.id, "succeeded")
    if isinstance(value, GeneratorType | AsyncGeneratorType | map):
        kind = "map" if isinstance(value, map) else "generator"
        raise Fail(
            f"The handler returned a {kind}, whose code runs only when something iterates over it. "
            "Use a loop, or return a list."
        )
    if isinstance(value, str):
        value = value.encode(errors="replace").decode()  # JSON has no lone surrogates.
    try:
        encoded = _encoder.encode(value)
    except Exception as error:  # The work is done, so no trouble with its value may fail the run.
        return _not_kept(run, f"it is not JSON: {error}", _text_of(value))
    is_container = encoded.startswith((b"{", b"["))
    if len(encoded) > (limit := run.assignment.result_limit):
        reason = f"it is {len(encoded):,} bytes of JSON, over the limit of {limit:,}"
        return _not_kept(run, reason, "" if is_container else _text_of(value))
    text = encoded.decode()
    message = text if is_container else _text_of(value)
    if is_container and len(text) <= MESSAGE_LIMIT:
        message = msgspec.json.format(text, indent=0)
    if is_container and len(message) > MESSAGE_LIMIT:  # Cut short, it would be invalid JSON.
        message = f"Returned {len(encoded):,} bytes of JSON, which are in the run's result."
    return Result(run.id, "succeeded", as_message(message), value=text)


def snoozed(run: Run, snooze: Snooze) -> Result:
    message = as_message(str(snooze))
    return Result(run.id, "failed", message, retry_after=snooze.seconds, snoozed=True)


def failure(run: Run, error: BaseException, write: Write, handler: Handler) -> Result:
    """Also writes the traceback to the run's log, and reports the failure.

    The traceback and the message are masked as the loggers of the handler's module would mask them.
    """
    kind, detail = type(error), _text_of(error)
    name = kind.__name__
    if handler.qualifies_errors and kind.__module__ != "builtins":
        name = f"{kind.__module__}.{kind.__qualname__}"
    error.with_traceback(_user_frames(error.__traceback__))
    plain = "".join(traceback.format_exception(error))
    masked = mask_traceback(getattr(handler.function, "__module__", None) or "", error, plain)
    write(masked)
    # The runner reports a stopped run, as only it can tell a timeout from a kill.
    if not run.stop_requested:
        report_exception(run, error, masked.rstrip() if masked != plain else None)
    if masked != plain and detail not in masked:
        _, found, rest = masked.rpartition(f"{name}: ")
        detail = rest.partition("\n")[0] if found else ""
    result = Result(run.id, "failed", retry=not isinstance(error, Fail))
    if isinstance(error, Retry) and error.after is not None:
        result.retry_after = error.after
    if isinstance(error, Fail | Retry):
        result.message = as_message(detail or "The handler gave up.")
    elif not (run.stop_requested and isinstance(error, asyncio.CancelledError | Interrupted)):
        result.message = as_message(f"{name}: {detail}" if detail else name)
    return result


def _not_kept(run: Run, reason: str, shown: str) -> Result:
    message = f"Its result was not kept, because {reason}. {shown}".rstrip()
    return Result(run.id, "succeeded", as_message(message), value_dropped=True)


def _user_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return frames


def _text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return ""
