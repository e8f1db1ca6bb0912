"""The three calls that every executor makes, as plain WSGI in front of Flask.

Flask's work for a request would be most of what a heartbeat costs. As in XXL-JOB, every answer is
HTTP 200, with any refusal in its code.
"""

import logging
from collections.abc import Callable, Iterable
from functools import lru_cache
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.bodies import MIB, read_body
from jobroll_admin.errors import Invalid, Unavailable
from jobroll_admin.intake import Intake
from jobroll_admin.registry.heartbeats import Beat, read_registration
from jobroll_admin.runs.results import Submission
from jobroll_admin.server import HttpReply
from jobroll_admin.services.nodes import HEARTBEAT_CHECK_PATH
from jobroll_admin.xxl.callbacks import GO_USER_AGENT, read_callback
from jobroll_executor.errors import JobrollError
from jobroll_executor.wire import PROTOCOL, PROTOCOL_HEADER, Registration, Reply, Report

PREFIXES = ("", "/xxl-job-admin")
REGISTRATION_LIMIT = 2 * MIB
# Java's batches have no bound, and it resends a refused one for ever.
CALLBACK_LIMIT = 64 * MIB
# XXL-JOB's executors send the same few bytes every time, so those are checked only once.
CACHED_BODY = 400

APP_KEY = "HTTP_XXL_JOB_APPNAME"
TOKEN_KEY = "HTTP_XXL_JOB_ACCESS_TOKEN"
OK = msgspec.json.encode(Reply(200))
HEADERS = [("Content-Type", "application/json"), (PROTOCOL_HEADER, PROTOCOL)]

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, intake: Intake, otherwise: WSGIApplication) -> None:
        self._intake = intake
        self._otherwise = otherwise
        self._known_beat = lru_cache(maxsize=50_000)(self._read_beat)
        calls: dict[str, Callable[[WSGIEnvironment, Scope], None]] = {
            "registry": self._register,
            "registryRemove": lambda environ, scope: self._register(environ, scope, removal=True),
            "callback": self._call_back,
        }
        self._routes = {f"{p}/api/{name}": call for p in PREFIXES for name, call in calls.items()}
        self.prefixes = (*PREFIXES, urlsplit(intake.ctx.settings.public_url or "").path)
        """What an executor's path may start with as it reaches the node."""
        self._heartbeat_paths = {f"{prefix}/api/registry" for prefix in self.prefixes}

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        # An admin URL typed with a trailing slash makes a double one.
        call = self._routes.get(path) or self._routes.get(path.replace("//", "/").rstrip("/"))
        if call is None:
            return self._otherwise(environ, start_response)
        try:
            if environ["REQUEST_METHOD"] != "POST":
                raise Invalid("Use POST.")
            call(
                environ, self._intake.ctx.tokens.scope(environ.get(TOKEN_KEY), environ.get(APP_KEY))
            )
            reply = OK
        except Exception as error:
            reply = _failure(path, error)
        start_response("200 OK", HEADERS.copy())
        return [reply]

    async def take_heartbeat(self, environ: WSGIEnvironment, body: bytes) -> HttpReply | None:
        """Serve an ordinary heartbeat on the event loop. None leaves the request to a thread."""
        path = environ["PATH_INFO"]
        if path == HEARTBEAT_CHECK_PATH:
            return await self._try_heartbeat()
        if path not in self._heartbeat_paths or environ["REQUEST_METHOD"] != "POST":
            return None
        if not (scope := self._intake.ctx.tokens.cached_scope(environ.get(TOKEN_KEY, ""))):
            return None
        try:
            beat = self._check_beat(environ, body, scope, removal=False)
            await self._intake.beats.submit_async(beat, beat.key)
        except Exception as error:
            return HttpReply(200, HEADERS, _failure(path, error))
        return HttpReply(200, HEADERS, OK)

    async def _try_heartbeat(self) -> HttpReply:
        try:
            await self._intake.beats.submit_async(None)
        except Unavailable:
            return HttpReply(503, [], b"")
        return HttpReply(204, [], b"")

    def _register(self, environ: WSGIEnvironment, scope: Scope, removal: bool = False) -> None:
        beat = self._check_beat(environ, read_body(environ, REGISTRATION_LIMIT), scope, removal)
        self._intake.beats.submit(beat, beat.key)

    def _check_beat(
        self, environ: WSGIEnvironment, body: bytes, scope: Scope, removal: bool
    ) -> Beat:
        read = self._known_beat if len(body) <= CACHED_BODY else self._read_beat
        beat = read(body, removal, scope.token_id, APP_KEY in environ)
        scope.require(beat.key[0])
        return beat

    def _read_beat(self, body: bytes, removal: bool, token_id: str, names_app: bool) -> Beat:
        try:
            message = msgspec.json.decode(body.decode("utf-8-sig"), type=Registration)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Invalid(f"The body is not a registration: {error}.") from None
        networks = self._intake.ctx.settings.executor_networks
        return read_registration(
            message, removal=removal, token_id=token_id, names_app=names_app, networks=networks
        )

    def _call_back(self, environ: WSGIEnvironment, scope: Scope) -> None:
        agent = environ.get("HTTP_USER_AGENT", "")
        trusted = not agent.startswith(GO_USER_AGENT)
        for results in read_callback(read_body(environ, CALLBACK_LIMIT), agent):
            self._intake.reports.submit(Submission(scope, Report(results), trusted))


def _failure(path: str, error: Exception) -> bytes:
    if isinstance(error, JobrollError):
        return msgspec.json.encode(Reply(500, str(error)))
    log.error("%s failed.", path, exc_info=error)
    return msgspec.json.encode(Reply(500, "The admin failed. Its log has the cause."))
