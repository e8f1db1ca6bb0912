"""What the dispatcher hands to the sender once it has committed."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jobroll_admin.engine.routing import Obstacles
from jobroll_admin.jobs.rules import Overlap, Route
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.deliveries import Delivery, Kind
from jobroll_admin.runs.records import Run
from jobroll_executor.wire import Assignment


class Parcel(NamedTuple):
    """A run to start."""

    member: Member
    run: Run
    assignment: Assignment
    route: Route
    overlap: Overlap
    covers: tuple[Run, ...]


class Recall(NamedTuple):
    """A run to stop."""

    member: Member
    run: Run


class Post(Protocol):
    recoveries: int
    """How many times an address has stopped being down."""

    def obstacles(self) -> Obstacles: ...
    def wait_for_room(self) -> None: ...
    def send(self, mail: Sequence[Parcel | Recall], made_at: float) -> None: ...
    def return_unsent(self, mail: Sequence[Parcel | Recall]) -> None: ...


def news_of(run: Run, kind: Kind, reason: str = "") -> Delivery:
    return Delivery(kind, run.job_id, run.id, run.claim, reason)
