"""Answering an idle pull worker on the event loop, at a fraction of the cost of Flask and a thread.

Any other pull, and any that is wrong in some way, is left to the view in api.workers.
"""

from wsgiref.types import WSGIEnvironment

import msgspec

from jobroll_admin.errors import Refusal
from jobroll_admin.intake import Intake
from jobroll_admin.server import HOLD, Hold, HttpReply
from jobroll_admin.text import clean_name
from jobroll_executor.wire import PROTOCOL, PROTOCOL_HEADER, Pull, Work

HEADERS = [("Content-Type", "application/json"), (PROTOCOL_HEADER, PROTOCOL)]


def take_idle_pull(intake: Intake, environ: WSGIEnvironment, body: bytes) -> HttpReply | None:
    scope = intake.ctx.tokens.cached_scope(environ.get("HTTP_XXL_JOB_ACCESS_TOKEN", ""))
    if not (scope and environ["REQUEST_METHOD"] == "POST" and intake.pulls.watch.has_room):
        return None
    try:
        pull = msgspec.json.decode(body, type=Pull)
        scope.require(clean_name(pull.app, "app"))
        pull.boot = clean_name(pull.boot, "boot")
    except (msgspec.DecodeError, UnicodeError, RecursionError, Refusal):
        return None
    if not (poll := intake.pulls.wait_if_idle(pull)):
        return None
    environ[HOLD] = Hold(poll.wait, None)
    return HttpReply(200, HEADERS, msgspec.json.encode(Work(pull.boot)))
