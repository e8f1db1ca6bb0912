"""What a handler is told about the run it is executing."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from jobroll_executor.wire import Assignment, Progress

_LARGEST_COUNT = 2**63 - 1


class RunInputs(NamedTuple):
    results: Mapping[str, Any]
    root_params: str


class Run:
    """One attempt at one shard of a fire."""

    fetch_inputs: Callable[["Run"], RunInputs] | None = None
    """Set before the handler is called, if the run has parents."""
    _inputs: RunInputs | None = None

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
        return self._in_zone(self.assignment.scheduled_at)

    @cached_property
    def previous_scheduled_at(self) -> datetime | None:
        """The schedule's due time before `scheduled_at`, if any: the start of this interval."""
        previous = self.assignment.previous_scheduled_at
        return None if previous is None else self._in_zone(previous)

    @cached_property
    def item(self) -> Any:
        """Under `map_over`, this run's item of the parent's list. Otherwise None."""
        return msgspec.json.decode(self.assignment.item or "null")

    @property
    def results(self) -> Mapping[str, Any]:
        """What each parent returned, by its name, fetched from the admin when it is read.

        For a parent with shards or a map it is a sequence, in order, that is fetched in pages.
        """
        return self._read_inputs().results

    @property
    def root_params(self) -> str:
        """The params of the fire at the top of the pipeline. Without parents, its own."""
        return self._read_inputs().root_params

    def progress(self, done: int, total: int) -> None:
        """Show in the console how far the run has got. Cheap enough to call for every item."""
        if not (0 <= done <= _LARGEST_COUNT and 0 <= total <= _LARGEST_COUNT):
            raise ValueError(f"progress takes two counts of 0 or more; got {done!r} of {total!r}")
        self.last_progress = Progress(self.id, int(done), int(total), self.assignment.claim)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.assignment.handler}, attempt {self.attempt}>"

    def _read_inputs(self) -> RunInputs:
        # Not a cached_property: in Python 3.11 all runs would wait for one another's fetch.
        if self._inputs is None:
            fetch = self.fetch_inputs
            self._inputs = fetch(self) if fetch else RunInputs({}, self.params)
        return self._inputs

    def _in_zone(self, millis: int) -> datetime:
        from jobroll_executor.zones import load_zone  # Slow to import, and few handlers need it.

        zone = self.assignment.timezone
        moment = datetime.fromtimestamp(millis / 1000, UTC)
        return moment.astimezone(load_zone(zone) if zone else None)
