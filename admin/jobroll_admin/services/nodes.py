"""Each node's regular report on its engine, which /healthz and the other nodes read."""

import re
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from hashlib import blake2b
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.cluster import SILENT_MS, nodes
from jobroll_admin.errors import Unavailable
from jobroll_admin.phrases import _
from jobroll_admin.registry.sweep import mark_awake, outage_ms

ANSWER_SECONDS = 3
HEARTBEAT_CHECK_PATH = "/healthz/heartbeats"
STOPPED = _("The engine has stopped, or cannot write to the database.")


class Node(Struct):
    node_id: str
    host: str
    listen: str
    version: str
    started_at: int
    seen_at: int
    problem: str | None


def node_id(settings: Settings) -> str:
    """The same after a restart, so that a node's former self is not taken for another node."""
    return blake2b(f"{socket.gethostname()} {settings.listen}".encode(), digest_size=8).hexdigest()


def takes_heartbeats(settings: Settings) -> bool:
    """Whether an executor that called this node now would get through to the database."""
    address = urlsplit(settings.local_url).netloc
    with closing(HTTPConnection(address, timeout=outage_ms(settings) / 2000)) as web:
        try:
            web.request("GET", HEARTBEAT_CHECK_PATH)
            return web.getresponse().status == 204
        except (OSError, HTTPException):
            return False


class CheckIn:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._id = node_id(ctx.settings)
        self._version = version("jobroll")
        self._started_at: int | None = None

    def run_once(self, problem: str | None, *, listening: bool = True) -> float:
        """While no node is `listening` for heartbeats, no lease ends."""
        ctx = self._ctx
        started_at = self._started_at or ctx.db.now()

        def check_in(conn: Connection) -> None:
            now = ctx.db.now()
            others = select(nodes).where(
                nodes.c.node_id != self._id, nodes.c.seen_at > now - SILENT_MS
            )
            if listening:
                is_first_up = not self._started_at and not conn.scalar(others)
                mark_awake(conn, ctx.db, ctx.settings, after_outage=is_first_up)
            host, listen = socket.gethostname(), ctx.settings.listen
            row = asdict(Node(self._id, host, listen, self._version, started_at, now, problem))
            upsert(conn, nodes, [row], replace=["version", "started_at", "seen_at", "problem"])

        ctx.db.write(check_in)
        self._started_at = started_at
        return outage_ms(ctx.settings) / 4000

    def check_out(self) -> None:
        self._ctx.db.write(
            lambda conn: conn.execute(delete(nodes).where(nodes.c.node_id == self._id))
        )


class Health:
    """Answers in bounded time even when the database hangs, and ties up one thread at most."""

    def __init__(self, ctx: Context) -> None:
        self.own_problem: Callable[[], str | None] = lambda: None
        """What is wrong in this process. The engine says its own through the database."""
        self._ctx = ctx
        self._id = node_id(ctx.settings)
        self._thread = ThreadPoolExecutor(1, "health")
        self._asking: Future[str | None] | None = None

    def problem(self) -> str | None:
        if self._asking is None or self._asking.done():
            self._asking = self._thread.submit(self._look)
        try:
            problem = self._asking.result(ANSWER_SECONDS) or self.own_problem()
        except TimeoutError:
            return f"The database has not answered in {ANSWER_SECONDS} s."
        except Unavailable:
            return "The database is unavailable."
        # The details after a colon may name hosts and users, and /healthz needs no token.
        return problem and re.sub(":.*", ". The log has the cause.", problem)

    def _look(self) -> str | None:
        found = [node for node in _load(self._ctx) if node.node_id == self._id]
        return found[0].problem if found else "The engine is not running."


def list_nodes(ctx: Context, who: Principal) -> list[Node]:
    who.require_admin()
    return _load(ctx)


def _load(ctx: Context) -> list[Node]:
    with ctx.db.read() as conn:
        found = [Node(*row) for row in conn.execute(select(nodes).order_by(nodes.c.started_at))]
    for node in found:
        if node.seen_at < ctx.db.now() - SILENT_MS:
            node.problem = str(STOPPED)
    return found
