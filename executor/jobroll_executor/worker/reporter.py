"""Sends a report in the form that the admin understands, past any part that it refuses."""

from msgspec.structs import replace

from jobroll_executor.background import log
from jobroll_executor.calls.link import Link
from jobroll_executor.errors import AdminError
from jobroll_executor.wire import LogChunk, Progress, Reply, Report, Result
from jobroll_executor.worker.xxl.callback import Callback

_NEVER_ACCEPTED = (400, 413)


class Reporter:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._callback = Callback(link)

    async def send(self, report: Report) -> None:
        if self._link.is_jobroll is None:
            await self._callback.send([])  # Harmless, and the reply shows which admin this is.
        try:
            if self._link.is_jobroll:
                await self._link.call("/api/jobroll/report", Reply, report)
            elif report.results:
                await self._callback.send(report.results)
        except AdminError as error:
            if error.status not in _NEVER_ACCEPTED:
                raise
            for smaller in _smaller_reports(report, error):
                smaller.ahead = report.ahead
                await self.send(smaller)


def _smaller_reports(report: Report, error: AdminError) -> list[Report]:
    """Halve a refused report, with results last, until the part at fault stands alone."""
    parts: list[LogChunk | Progress | Result] = [*report.logs, *report.progress, *report.results]
    if len(parts) > 1:
        return [_report_of(parts[: len(parts) // 2]), _report_of(parts[len(parts) // 2 :])]
    part = parts[0]
    log.error("Dropping part of the report on run %d. %s", part.id, error)
    if isinstance(part, Result):
        if part.value is not None:
            message = "Its result was not kept, because the admin or a proxy refused it."
            return [Report([replace(part, message=message, value=None, value_dropped=True)])]
        if part.message:
            return [Report([replace(part, message="")])]
    return []


def _report_of(parts: list[LogChunk | Progress | Result]) -> Report:
    return Report(
        results=[part for part in parts if isinstance(part, Result)],
        logs=[part for part in parts if isinstance(part, LogChunk)],
        progress=[part for part in parts if isinstance(part, Progress)],
    )
