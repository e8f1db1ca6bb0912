"""What a handler is told about the run it is executing."""

from datetime import UTC, datetime
from functools import cached_property

from jobroll_executor.wire import Assignment, Progress

_LARGEST_COUNT = 2**63 - 1


class Run:
    """One attempt at one shard of a fire."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.id = assignment.id
        self.job_id = assignment.job_id
        self.job_name = assignment.job_name or assignment.handler or f"job {assignment.job_id}"
        """The handler's name under an admin that does not send the job's."""
        self.params = assignment.params
        self.attempt = assignment.attempt
        """Counts from 1."""
        self.shard_index = assignment.shard_index
        """Counts from 0."""
        self.shard_total = assignment.shard_total
        self.last_progress: Progress | None = None
        self.stop_requested = False
        self.saw_stop = False
        """Whether the request to stop reached the handler, which may then have left work undone."""
        self._cancelled_by_test = False

    @property
    def cancelled(self) -> bool:
        """True once the run was killed or timed out. The handler should then return."""
        if self.stop_requested:
            self.saw_stop = True
            return True
        return self._cancelled_by_test

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self._cancelled_by_test = value

    @cached_property
    def scheduled_at(self) -> datetime:
        """When the run was due, in the job's time zone. Retries and reruns keep it."""
        from jobroll_executor.zones import load_zone  # Slow to import, and few handlers need it.

        moment = datetime.fromtimestamp(self.assignment.scheduled_at / 1000, UTC)
        zone = self.assignment.timezone
        return moment.astimezone(load_zone(zone) if zone else None)

    def progress(self, done: int, total: int) -> None:
        """Show in the console how far the run has got. Cheap enough to call for every item."""
        if not (0 <= done <= _LARGEST_COUNT and 0 <= total <= _LARGEST_COUNT):
            raise ValueError(f"progress takes two counts of 0 or more; got {done!r} of {total!r}")
        self.last_progress = Progress(self.id, int(done), int(total), self.assignment.claim)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.assignment.handler}, attempt {self.attempt}>"
