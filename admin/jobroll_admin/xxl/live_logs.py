"""Following a log that its executor holds."""

from collections import OrderedDict
from functools import partial

from jobroll_admin.context import Context
from jobroll_admin.delivery.transport import with_transport
from jobroll_admin.model.records import Run
from jobroll_admin.phrases import Phrase
from jobroll_admin.runs.logs import Log
from jobroll_admin.xxl.remote_log import fetch_log
from jobroll_executor.wire import LOG_HEAD

BOOKMARKS = 1000


class LiveLogs:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        # The wire counts lines and followers count characters. This maps a run, its claim and an
        # offset to the next line, which saves fetching the whole log again.
        self._bookmarks: OrderedDict[tuple[int, int, int], int] = OrderedDict()

    def read(self, run: Run, offset: int) -> tuple[Log, Phrase | None]:
        offset = min(offset, LOG_HEAD)
        bookmark = self._bookmarks.get((run.id, run.claim, offset))
        line, skipped = (bookmark, offset) if bookmark else (1, 0)
        member = self._ctx.mirror.current().contact(*run.executor)
        fetch = partial(fetch_log, member=member, run=run, line=line, skipped=skipped)
        fetched = with_transport(self._ctx.tokens, self._ctx.settings.executor_networks, fetch)
        text = fetched.log.text()
        if len(text) < LOG_HEAD:
            self._bookmarks[run.id, run.claim, len(text)] = fetched.next_line
            if len(self._bookmarks) > BOOKMARKS:
                self._bookmarks.popitem(last=False)
        head = text[offset:LOG_HEAD]
        return Log(head, text[LOG_HEAD:], offset + len(head)), fetched.problem
