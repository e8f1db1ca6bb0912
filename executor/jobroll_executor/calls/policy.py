"""Which node a call goes to, what a reply means, and when to try another node.

The worker's async calls and the client's blocking calls both follow these rules:

- A call starts at the node that answered last.
- A node that is unreachable, unavailable or not an admin is passed over.
- A refusal is final, since every node would refuse alike.
- A call that is not safe to repeat goes no further once a node may have carried it out.

Neither uses a proxy from the environment or follows a redirect, so the token goes nowhere else.
"""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from ssl import SSLCertVerificationError
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec

from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.errors import AdminError
from jobroll_executor.wire import PROTOCOL_HEADER

T = TypeVar("T")

CONNECT_SECONDS = 3
# How much longer than its wait a long poll may take.
LONG_POLL_MARGIN = 3
LONGEST_RETRY_AFTER = 60
# These are refusals even from XXL-JOB, or from a proxy in front of the admin. Any other 4xx that
# lacks Jobroll's header means that the URL is wrong.
REFUSALS_FROM_ANYONE = (400, 401, 403, 413)


class NotCarriedOut(AdminError):
    """The node has certainly not acted on the call, so any call may go to another node."""


class TooMany(NotCarriedOut):
    """HTTP 429: too many runs are waiting, or too many requests at this one node."""


class Headers(Protocol):
    """A reply's headers as any HTTP library has them. The case of a name does not matter."""

    def get(self, name: str, /) -> str | None: ...


class Request(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]
    data: bytes | None = None


class Response(NamedTuple):
    status: int
    headers: Headers
    content: bytes


@dataclass(frozen=True)
class Answer(Generic[T]):
    body: T
    from_jobroll: bool
    retry_after: float
    """Seconds that the admin asks the caller to wait before it calls again."""


@dataclass(frozen=True)
class Node:
    """One of the admin's nodes. Turns what came of a request to it into an answer or an error."""

    url: str
    token_variable: str

    def __str__(self) -> str:
        return without_login(self.url)

    def read(self, status: int, headers: Headers, content: bytes, reply: type[T]) -> Answer[T]:
        from_jobroll = headers.get(PROTOCOL_HEADER) is not None
        asked = headers.get("Retry-After") or ""
        retry_after = min(int(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
        if status >= 500 or status == 429:
            kind, problem = (
                (TooMany, "refused") if status == 429 else (AdminError, "is unavailable")
            )
            reason = _reason(status, content)
            raise kind(f"The admin at {self} {problem}: {reason}", retry_after=retry_after)
        if status in REFUSALS_FROM_ANYONE or (from_jobroll and status >= 400):
            raise self.refusal(status, _reason(status, content), from_jobroll)
        if status < 300:
            try:
                body = msgspec.json.decode(b"null" if status == 204 else content, type=reply)
                return Answer(body, from_jobroll, retry_after)
            except ValueError as error:
                if from_jobroll:
                    raise AdminError(
                        f"The reply from {self} cannot be read: {error}. "
                        "Is the admin's version the same as this program's?"
                    ) from None
        raise NotCarriedOut(
            f"{self} does not answer like an admin (HTTP {status}). Set JOBROLL_ADMIN_URL to the "
            "URL of the console, with any path prefix and without /api."
        )

    def refusal(self, status: int, reason: str, from_jobroll: bool) -> AdminError:
        if status == 401:
            # Only the admin knows where the right token is to be had, and its reason says so.
            reason = (
                f"The admin at {self} refused the token: {reason.rstrip('.')}. "
                f"Put the right one in {self.token_variable}."
            )
        elif not from_jobroll:
            reason = f"The admin at {self} refused: {reason}"
        return AdminError(reason, status)

    def no_answer(self, error: BaseException, *, sent: bool = True) -> AdminError:
        """`error` is the HTTP library's. `sent` is False if no connection was made."""
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, SSLCertVerificationError):
                return NotCarriedOut(
                    f"The certificate of {self} is not trusted: {cause.verify_message}. "
                    "SSL_CERT_FILE can name your own authority's."
                )
        return (AdminError if sent else NotCarriedOut)(
            f"The admin at {self} does not answer ({_describe(causes)}). "
            "Start it, or correct JOBROLL_ADMIN_URL."
        )


class Nodes:
    """The admin's nodes, and which of them answered last."""

    def __init__(self, access: AdminAccess) -> None:
        self._all = [Node(url, access.token_variable) for url in access.urls]
        self.current = self._all[0]

    def __len__(self) -> int:
        return len(self._all)

    def in_order(self) -> list[Node]:
        first = self._all.index(self.current)
        return self._all[first:] + self._all[:first]


class Failover:
    """One call's pass over the nodes. The caller loops until it has an answer or an error:

    while True:
        with failover.next_node() as node:
            return send(node)
    """

    def __init__(self, nodes: Nodes, repeatable: bool = True) -> None:
        self._nodes = nodes
        self._untried = nodes.in_order()
        self._repeatable = repeatable
        self._failures: list[AdminError] = []

    @contextmanager
    def next_node(self) -> Iterator[Node]:
        """Suppresses this node's failure if there is another node to try."""
        node = self._untried.pop(0)
        try:
            yield node
        except AdminError as error:
            # XXL-JOB's paths put every error in an HTTP 200, even one node's lost database.
            if error.status not in (None, 200):
                raise
            self._failures.append(error)
            if not (self._untried and (self._repeatable or isinstance(error, NotCarriedOut))):
                raise self._summary() from None
        else:
            self._nodes.current = node

    def _summary(self) -> AdminError:
        failures = self._failures
        kinds = TooMany, NotCarriedOut, AdminError
        shared = next(kind for kind in kinds if all(isinstance(each, kind) for each in failures))
        return shared(
            # Sorted, so that the same outage always has the same text and is logged once.
            " ".join(sorted(map(str, failures))),
            200 if any(error.status for error in failures) else None,
            min(error.retry_after for error in failures),
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _describe(causes: list[BaseException]) -> str:
    """Never quotes an HTTP library's own text, which may hold the whole request and its token."""
    for cause in causes:
        if isinstance(cause, TimeoutError):
            return "timed out"
        if isinstance(cause, OSError) and cause.errno == errno.ECONNREFUSED:
            return "connection refused"
        if isinstance(cause, OSError) and cause.strerror:
            return str(cause.strerror)
    return type(causes[0]).__name__


def _reason(status: int, content: bytes) -> str:
    try:
        body = msgspec.json.decode(content)
    except ValueError:
        body = None
    match body:
        case {"msg": str(reason)} | {"error": {"message": str(reason)}}:
            return reason
    return f"HTTP {status}."
