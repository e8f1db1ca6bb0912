"""Reading a page's address, and making addresses near it."""

from collections.abc import Collection
from urllib.parse import urlencode, urlsplit

from flask import redirect, request, url_for
from werkzeug import Response
from werkzeug.routing import IntegerConverter, Map

from jobroll_admin.db.paging import MAX_LIMIT
from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _
from jobroll_admin.text import LARGEST_INTEGER, NAME_LIMIT, storable


class IdConverter(IntegerConverter):
    """`<id:name>` in a route. A number too large for the database is a page that does not exist."""

    def __init__(self, map: Map) -> None:
        super().__init__(map, max=LARGEST_INTEGER)


def is_poll() -> bool:
    """Whether the page's script is refreshing it, and will use only the live regions."""
    return "X-Live" in request.headers


def id_arg(name: str = "cursor") -> int | None:
    value = request.args.get(name, type=int)
    return value if value is not None and 0 <= value <= LARGEST_INTEGER else None


def text_arg(name: str) -> str | None:
    return storable(request.args.get(name, "").strip(), NAME_LIMIT) or None


def sort_args(orders: Collection[str]) -> tuple[str | None, bool]:
    """Which of these orders is asked for, and whether a minus before its name reverses it."""
    sort = text_arg("sort") or ""
    order = sort.removeprefix("-")
    return (order, order != sort) if order in orders else (None, True)


def chosen_ids() -> list[int]:
    """The ticked rows of a list."""
    ids = [id for id in request.form.getlist("id", type=int) if 0 <= id <= LARGEST_INTEGER]
    if not 1 <= len(ids) <= MAX_LIMIT:
        raise Invalid(_("Choose from 1 to %(limit)s rows; got %(n)s.", limit=MAX_LIMIT, n=len(ids)))
    return list(dict.fromkeys(ids))


def url_with(**changes: object) -> str:
    """This page, from its start, with some query arguments changed. None drops one."""
    args = {**request.args.to_dict(), "cursor": None, **changes}
    query = urlencode(
        {name: value for name, value in args.items() if value not in (None, "")}, safe=":"
    )
    path = url_for(request.endpoint or "home.index", **request.view_args or {})
    return f"{path}?{query}" if query else path


def referring_page() -> str | None:
    """The path and query of the page that held the form, if it is one of ours."""
    parts = urlsplit(request.referrer or "")
    if parts.netloc != request.host or parts.path.startswith(("//", "/\\")):
        return None
    return f"{parts.path}?{parts.query}" if parts.query else parts.path


def go_back(fallback: str) -> Response:
    """To the page that held the form, so that its filters stay."""
    return redirect(referring_page() or fallback, 303)
