"""Reading a page's address, and making addresses near it."""

from urllib.parse import urlencode, urlsplit

from flask import redirect, request, url_for
from werkzeug import Response

from jobroll_admin.text import NAME_LIMIT, storable

LARGEST_ID = 2**63 - 1


def id_arg(name: str = "cursor") -> int | None:
    value = request.args.get(name, type=int)
    return value if value is not None and 0 <= value <= LARGEST_ID else None


def text_arg(name: str) -> str | None:
    return storable(request.args.get(name, "").strip(), NAME_LIMIT) or None


def url_with(**changes: object) -> str:
    """This page, from its start, with some query arguments changed. None drops one."""
    args = {**request.args.to_dict(), "cursor": None, **changes}
    query = urlencode({name: value for name, value in args.items() if value not in (None, "")})
    path = url_for(request.endpoint or "home.index", **request.view_args or {})
    return f"{path}?{query}" if query else path


def go_back(fallback: str) -> Response:
    """To the page that held the form, so that its filters stay."""
    ours = request.referrer and urlsplit(request.referrer).netloc == request.host
    return redirect(request.referrer if ours else fallback, 303)
