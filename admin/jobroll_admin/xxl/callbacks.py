"""Reading a callback in any of its spellings."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from jobroll_admin.bodies import MIB
from jobroll_admin.delivery.xxl_replies import SUCCESS, TIMEOUT, parse_json
from jobroll_admin.errors import Invalid
from jobroll_executor.wire import BODY_LIMIT, Result

# The Go executor reports a success whenever its handler returns, even if it was cancelled.
GO_USER_AGENT = "Go-http-client/"
# These repeat the time that a run was sent with, which tells it from another run with its id.
# Others put their own clock's time there.
REPEAT_THE_TIME = ("Java/", GO_USER_AGENT)
# An earlier time is not in milliseconds, so it cannot be one that we sent.
YEAR_2001 = 10**12
# A long callback is stored in several transactions, each of about this much.
BATCH_RESULTS, BATCH_CHARACTERS = 1000, 2 * MIB


class _Wrapped(msgspec.Struct, rename="camel"):
    callback_list: list[msgspec.Raw]


def read_callback(body: bytes, user_agent: str) -> Iterator[list[Result]]:
    """Yields the results that can be read, in batches, and then raises if any could not be."""
    batch: list[Result] = []
    characters, first_bad = 0, None
    for number, item in enumerate(_items(body), 1):
        if not (result := _result(item, user_agent)):
            first_bad = first_bad or number
            continue
        batch.append(result)
        characters += len(result.message)
        if len(batch) >= BATCH_RESULTS or characters >= BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
    if first_bad:
        raise Invalid(
            f"Result {first_bad} needs a logId and a handleCode, both integers, and must be at "
            f"most {BODY_LIMIT // MIB} MiB. Any others were stored."
        )


def _items(body: bytes) -> Iterable[Any]:
    if len(body) > BODY_LIMIT:
        return _one_at_a_time(body)
    document = parse_json(body)
    items = document.get("callbackList") if isinstance(document, dict) else document
    if not isinstance(items, list):
        raise Invalid("The body must be a list of results, or an object with a callbackList.")
    return items


def _one_at_a_time(body: bytes) -> Iterator[Any]:
    """Parsed whole, a body can take nine times its size."""
    try:
        document = msgspec.json.decode(body, type=list[msgspec.Raw] | _Wrapped)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"The body is not a valid list of results: {error}.") from None
    for item in document.callback_list if isinstance(document, _Wrapped) else document:
        yield parse_json(bytes(item)) if len(item) <= BODY_LIMIT else None


def _result(item: Any, user_agent: str) -> Result | None:
    if not isinstance(item, dict):
        return None
    run_id, code, message = item.get("logId"), item.get("handleCode"), item.get("handleMsg")
    if not code and isinstance(oldest := item.get("executeResult"), dict):
        code, message = oldest.get("code"), oldest.get("msg")
    if type(run_id) is not int or type(code) is not int or not code:
        return None
    # pyxxl sends whatever the handler returned.
    if not isinstance(message, str):
        message = "" if message is None else json.dumps(message, ensure_ascii=False)
    # Only the newest Java executor spells the key in full and in no other way.
    repeats_time = user_agent.startswith(REPEAT_THE_TIME) or "logDateTim" not in item
    sent_at = item.get("logDateTim", item.get("logDateTime"))
    claim = sent_at if repeats_time and type(sent_at) is int and sent_at > YEAR_2001 else 0
    if code == SUCCESS:
        return Result(run_id, "succeeded", message, claim)
    message = message or f"The executor reported code {code}."
    return Result(run_id, "timed_out" if code == TIMEOUT else "failed", message, claim)
