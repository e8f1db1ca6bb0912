"""Fetching a log from the executor that holds it, a page of lines at a time."""

import time
from contextlib import suppress
from math import isqrt
from typing import NamedTuple

from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.delivery.xxl_replies import SUCCESS, parse_reply
from jobroll_admin.model.records import Run
from jobroll_admin.phrases import Phrase, _, verbatim
from jobroll_admin.registry.members import Member
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.wire import LOG_TAIL

FETCH_SECONDS = 10
# pyxxl numbers this as a line of the log. Java marks its own such text with line 0.
NO_FILE = "No such logid logs."
PAST_ANY_END = 10**9
CUT = "[... cut: more than the executor can send at once ...]\n"


class Fetched(NamedTuple):
    log: RunLog
    """Capped like the logs of our own executors."""
    next_line: int
    problem: Phrase | None = None


class _Page(NamedTuple):
    text: str
    next_line: int
    is_last: bool


class _NotGiven(Exception):
    """The executor refused, or the time is up."""

    def __init__(self, cause: Phrase) -> None:
        self.cause = cause


async def fetch_log(
    transport: Transport, member: Member, run: Run, line: int = 1, skipped: int = 0
) -> Fetched:
    """From `line` on. The `skipped` characters before it come back blank, and count to the cap."""
    log, pages = RunLog(run.id), _Pages(transport, member, run)
    log.write(" " * skipped)
    try:
        while True:
            text, line, is_last = await pages.read(line)
            log.write(text)
            if is_last:
                return Fetched(log, line)
    except (NotSent, NoAnswer) as error:
        problem = _("The log is on its executor, but %(cause)s.", cause=error.reason.phrase)
    except _NotGiven as error:
        problem = _(
            "%(address)s did not give the log: %(cause)s", address=member.address, cause=error.cause
        )
    return Fetched(log, line, problem)


class _Pages:
    def __init__(self, transport: Transport, member: Member, run: Run) -> None:
        self._transport, self._member, self._run = transport, member, run
        self._deadline = time.monotonic() + FETCH_SECONDS

    async def read(self, line: int) -> _Page:
        """Java's page is the whole remainder, which may be more than a reply can hold."""
        with suppress(NoAnswer):
            return await self._ask(line)
        # If an empty page arrives but this one fails again, this one is too large.
        await self._ask(PAST_ANY_END)
        with suppress(NoAnswer):
            return await self._ask(line)
        return await self._find_end(line)

    async def _find_end(self, too_long: int) -> _Page:
        """Not every version tells how many lines there are, so bisect for a page that fits."""
        too_short, end = PAST_ANY_END, _Page("", too_long, True)
        while len(end.text) < LOG_TAIL and too_long + 1 < too_short:
            line = max(isqrt(too_long * too_short), too_long + 1)
            try:
                end, too_short = await self._ask(line), line
            except NoAnswer:
                too_long = line
        return end._replace(text=CUT + end.text[-LOG_TAIL:])

    async def _ask(self, line: int) -> _Page:
        if time.monotonic() > self._deadline:
            raise _NotGiven(_("it takes over %(n)s s.", n=FETCH_SECONDS))
        request = {
            "logId": self._run.id,
            "logDateTim": self._run.started_at,
            "logDateTime": self._run.started_at,
            "fromLineNum": line,
        }
        answer = parse_reply(*await self._transport.post(self._member, "/log", request))
        if answer is None or answer.code != SUCCESS:
            raise _NotGiven(
                verbatim(answer.message[:200]) if answer else _("its answer makes no sense.")
            )
        match answer.payload:
            case {"toLineNum": int(last), "logContent": str(text)} if (
                text and text != NO_FILE and last >= line
            ):
                whole = text if text.endswith("\n") else f"{text}\n"
                return _Page(whole, last + 1, bool(answer.payload.get("isEnd")))
        return _Page("", line, True)
