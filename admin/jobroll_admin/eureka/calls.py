"""Eureka's three read calls, over the registry's feed."""

import gzip
import logging
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedWriter, BytesIO

from flask import Blueprint, Response, request
from werkzeug import exceptions as http

from jobroll_admin.errors import NotFound, Refusal, Unauthenticated, Unavailable
from jobroll_admin.eureka.formats import JSON, XML, Action, Format, Instance
from jobroll_admin.registry.feed import Wanted
from jobroll_admin.registry.members import Member
from jobroll_admin.services.accounts.tokens import registry_access
from jobroll_admin.web import context, intake

PREFIX = "/eureka"
# A client does not say what it has seen. As in Eureka, a delta repeats all changes of this long.
DELTA_SECONDS = 180
FETCH_ONLY = (
    "Jobroll serves Eureka's read calls only, and its executors register through its own protocol. "
    "Set this client to fetch without registering: eureka.client.register-with-eureka=false in "
    "Spring Cloud, eureka.registration.enabled=false in Netflix's client, or "
    "should_register=False in py-eureka-client."
)

log = logging.getLogger(__name__)
blueprint = Blueprint("eureka", __name__, url_prefix=PREFIX)


@blueprint.get("/apps/", strict_slashes=False)
def applications() -> Response:
    revision, members = intake().feed.members(_visible_apps())
    return _reply(_format().applications(revision, len(members), list(map(_instance, members))))


@blueprint.get("/apps/delta", strict_slashes=False)
def delta() -> Response:
    feed, visible = intake().feed, _visible_apps()
    revision, members = feed.members(visible)
    actions = feed.recent_actions(DELTA_SECONDS, revision, visible)
    present = [
        _instance(member, "MODIFIED" if action == "update" else "ADDED")
        for member in members
        if (action := actions.pop((member.app, member.address), None))
    ]
    # Deletions come last. On meeting a new app, the Java client copies all that the delta has
    # of it, and would keep an instance whose deletion it had already passed.
    deleted = [Instance(app, address, "DELETED") for app, address in actions]
    return _reply(_format().applications(revision, len(members), present + deleted))


@blueprint.get("/apps/<path:name>")
def application(name: str) -> Response:
    visible, name = _visible_apps(), name.removesuffix("/").upper()
    _, members = intake().feed.members(lambda app: app.upper() == name and visible(app))
    if not members:
        raise NotFound("No app of that name has an executor that this token may see.")
    return _reply(_format().application(name, list(map(_instance, members))))


@blueprint.before_app_request
def refuse_other_calls() -> Response | None:
    """A request that matches no route belongs to no blueprint, and would get the console's page."""
    unmatched = isinstance(request.routing_exception, http.NotFound | http.MethodNotAllowed)
    if not (unmatched and request.path.startswith(f"{PREFIX}/")):
        return None
    if request.method in ("GET", "HEAD"):
        return _error(404, f"Jobroll serves {PREFIX}/apps, /apps/delta and /apps/APP.")
    _warn_once(request.remote_addr)
    return _error(405, FETCH_ONLY, {"Allow": "GET, HEAD"})


@lru_cache(maxsize=1024)
def _warn_once(client: str | None) -> None:
    """Netflix's client logs only a refusal's status, and tries again for as long as it runs."""
    log.warning("A Eureka client at %s tried to register. %s", client, FETCH_ONLY)


@blueprint.errorhandler(Refusal)
@blueprint.errorhandler(Unavailable)
def refuse(error: Refusal | Unavailable) -> Response:
    # Some clients send their password only once they have been asked for it.
    challenge = {"WWW-Authenticate": 'Basic realm="Jobroll"'} if error.status == 401 else {}
    return _error(error.status, str(error), challenge)


def _visible_apps() -> Wanted:
    given = request.authorization
    if not (token := given and (given.token or given.password)):
        raise Unauthenticated(
            "Give an executor token or an API token as the password, with any user name: "
            f"http://jobroll:TOKEN@HOST{PREFIX}/."
        )
    return registry_access(context(), token)


def _instance(member: Member, action: Action = "ADDED") -> Instance:
    return Instance(member.app, member.address, action, member.joined_at, member.details.metadata)


def _format() -> Format:
    """Eureka's own test, which takes no notice of order or quality."""
    return JSON if "json" in request.headers.get("Accept", "").lower() else XML


def _reply(pieces: Iterator[bytes]) -> Response:
    headers = {"Vary": "Accept, Accept-Encoding"}
    if request.accept_encodings["gzip"]:
        body, headers["Content-Encoding"] = _compress(pieces), "gzip"
    else:
        body = b"".join(pieces)
    # With no charset after it, as Eureka sends it.
    return Response(body, headers=headers, content_type=_format().media_type)


def _compress(pieces: Iterator[bytes]) -> bytes:
    body = BytesIO()
    with BufferedWriter(gzip.GzipFile(fileobj=body, mode="wb", compresslevel=1), 1 << 16) as file:
        file.writelines(pieces)
    return body.getvalue()


def _error(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return Response(f"{message}\n", status, headers, mimetype="text/plain")
