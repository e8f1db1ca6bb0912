"""Fetching a log from the executor that holds it, a page of lines at a time."""

import time
from typing import NamedTuple

from jobroll_admin.engine.transport import NoAnswer, NotSent, Transport
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.records import Run
from jobroll_admin.xxl.replies import SUCCESS, parse_reply
from jobroll_executor.runlog import RunLog

FETCH_SECONDS = 10
# pyxxl numbers this as a line of the log. Java marks its own such text with line 0.
NO_FILE = "No such logid logs."


class Fetched(NamedTuple):
    log: RunLog
    """Capped like the logs of our own executors."""
    next_line: int
    problem: str | None = None


async def fetch_log(
    transport: Transport, member: Member, run: Run, line: int = 1, skipped: int = 0
) -> Fetched:
    """From `line` on. The `skipped` characters before it come back blank, and count to the cap."""
    log = RunLog(run.id)
    log.write(" " * skipped)
    deadline = time.monotonic() + FETCH_SECONDS
    while time.monotonic() < deadline:
        request = {
            "logId": run.id,
            "logDateTim": run.started_at,
            "logDateTime": run.started_at,
            "fromLineNum": line,
        }
        try:
            answer = parse_reply(*await transport.post(member, "/log", request))
        except (NotSent, NoAnswer) as error:
            return Fetched(log, line, f"The log is on its executor, but {error}.")
        if answer is None or answer.code != SUCCESS:
            why = answer.message if answer else "its answer makes no sense"
            return Fetched(log, line, f"{member.address} did not give the log: {why:.200}")
        match answer.payload:
            case {"toLineNum": int(last), "logContent": str(text)} if (
                text and text != NO_FILE and last >= line
            ):
                log.write(text if text.endswith("\n") else f"{text}\n")
                line = last + 1
                if not answer.payload.get("isEnd"):
                    continue
        return Fetched(log, line)
    return Fetched(log, line, f"{member.address} did not give the whole log in {FETCH_SECONDS} s.")
