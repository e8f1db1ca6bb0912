"""A run's log, whichever kind of executor ran it.

Ours send their logs to the admin. Other people's keep them, so those are read live, unless the run
went wrong and a copy has been made.
"""

from collections import OrderedDict
from functools import partial

from msgspec import Struct

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.engine.transport import with_transport
from jobroll_admin.runs.logs import load_log
from jobroll_admin.runs.queries import get_run
from jobroll_admin.runs.records import OPEN, Run
from jobroll_admin.xxl.remote_log import fetch_log
from jobroll_executor.wire import LOG_HEAD

BOOKMARKS = 1000

# The wire counts lines and followers count characters. This maps a run, its claim and an offset to
# the next line, which saves fetching the whole log again. Any node can do without it.
_bookmarks: OrderedDict[tuple[int, int, int], int] = OrderedDict()


class LogView(Struct):
    head: str
    """From the offset asked for. It only ever grows, so a follower appends it."""
    tail: str
    """The end of a log that was cut. It is replaced as the run goes on."""
    offset: int
    """Where to ask from next time."""
    done: bool
    """The run has ended, so nothing more will come."""
    problem: str | None = None
    """Why the executor that holds the log did not give it."""


def read_log(ctx: Context, who: Principal, run_id: int, offset: int = 0) -> LogView:
    # The run is read first, so a log that is called done is whole.
    run = get_run(ctx, who, run_id)
    foreign = run.started_at is not None and not run.boot
    with ctx.db.read() as conn:
        stored = load_log(conn, run_id, offset)
        copied = foreign and bool(stored.head or load_log(conn, run_id).head)
    # A copy made while the run was lost is out of date if it has succeeded after all.
    if foreign and (not copied or run.state == "succeeded"):
        live = _read_live(ctx, run, min(offset, LOG_HEAD))
        if not (live.problem and copied):
            return live
    return LogView(stored.head, stored.tail, stored.offset, run.state not in OPEN)


def _read_live(ctx: Context, run: Run, offset: int) -> LogView:
    line = _bookmarks.get((run.id, run.claim, offset))
    member = ctx.mirror.current().contact(*run.executor)
    line, skipped = (line, offset) if line else (1, 0)
    fetch = partial(fetch_log, member=member, run=run, line=line, skipped=skipped)
    fetched = with_transport(ctx, fetch)
    text = fetched.log.text()
    if len(text) < LOG_HEAD:
        _bookmarks[run.id, run.claim, len(text)] = fetched.next_line
        if len(_bookmarks) > BOOKMARKS:
            _bookmarks.popitem(last=False)
    head = text[offset:LOG_HEAD]
    return LogView(
        head, text[LOG_HEAD:], offset + len(head), run.state not in OPEN, fetched.problem
    )
