"""Reading a callback in any of its spellings."""

import json
from typing import Any

from jobroll_admin.delivery.xxl_replies import SUCCESS, TIMEOUT, parse_json
from jobroll_admin.errors import Invalid
from jobroll_executor.wire import Result

# The Go executor reports a success whenever its handler returns, even if it was cancelled.
GO_USER_AGENT = "Go-http-client/"


def parse_callback(body: bytes) -> tuple[list[Result], str | None]:
    """The results that could be read, and what is wrong with the first that could not."""
    document = parse_json(body)
    items = document.get("callbackList") if isinstance(document, dict) else document
    if not isinstance(items, list):
        raise Invalid("The body must be a list of results, or an object with a callbackList.")
    results = [_result(item) for item in items]
    problem = None
    if None in results:
        problem = (
            f"Result {results.index(None) + 1} needs a logId and a handleCode, both integers. "
            "Any others were stored."
        )
    return [result for result in results if result], problem


def _result(item: Any) -> Result | None:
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
    if code == SUCCESS:
        return Result(run_id, "succeeded", message)
    message = message or f"The executor reported code {code}."
    return Result(run_id, "timed_out" if code == TIMEOUT else "failed", message)
