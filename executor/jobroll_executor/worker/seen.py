"""Remembers what this boot did with each run, so that a resend changes nothing."""

from collections import OrderedDict
from typing import Literal, NamedTuple

from jobroll_executor.wire import Assignment

# A resend follows within seconds. This covers several at the highest rate one executor reaches.
REMEMBERED = 100_000

Verdict = Literal["taken", "declined", "returned"]


class _Entry(NamedTuple):
    verdict: Verdict
    claim: int
    scheduled_at: int | None


class SeenRuns:
    def __init__(self) -> None:
        self._entries: OrderedDict[int, _Entry] = OrderedDict()

    def verdict(self, assignment: Assignment) -> Verdict | None:
        """What was decided about this assignment, or None if it is new."""
        entry = self._entries.get(assignment.id)
        # An admin restored from a backup gives old ids to new runs.
        if entry is None or entry.scheduled_at not in (None, assignment.scheduled_at):
            return None
        return (
            entry.verdict if entry.verdict == "taken" or assignment.claim <= entry.claim else None
        )

    def has_answered_for(self, run_id: int) -> bool:
        """Whether the run was taken, so that a result for it has gone or will go to the admin."""
        entry = self._entries.get(run_id)
        return entry is not None and entry.verdict != "declined"

    def record(self, assignment: Assignment, verdict: Verdict) -> None:
        self._put(assignment.id, _Entry(verdict, assignment.claim, assignment.scheduled_at))

    def forbid(self, run_id: int) -> None:
        """Never start this run: it was stopped before it arrived."""
        self._put(run_id, _Entry("taken", 0, None))

    def _put(self, run_id: int, entry: _Entry) -> None:
        self._entries[run_id] = entry
        self._entries.move_to_end(run_id)
        if len(self._entries) > REMEMBERED:
            self._entries.popitem(last=False)
