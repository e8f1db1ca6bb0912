"""What a transaction hands to the sender, once it has committed."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jobroll_admin.dispatch.routing import Obstacles
from jobroll_admin.model.records import Run
from jobroll_admin.model.rules import Overlap, Route
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.deliveries import Delivery, Kind
from jobroll_admin.runs.totals import LATENESS
from jobroll_admin.runs.unit_of_work import Ledger, Sequel
from jobroll_admin.runs.work import assignments
from jobroll_executor.wire import Assignment


class Claim(NamedTuple):
    """A run to start, and where."""

    run: Run
    member: Member
    covers: tuple[Run, ...] = ()
    """Runs on the same executor that this one is to displace."""


class Parcel(NamedTuple):
    """A stored claim, with all that it takes to send it."""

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


Mail = Parcel | Recall


class Post(Protocol):
    recoveries: int
    """How many times an address has stopped being down."""

    def obstacles(self) -> Obstacles: ...
    def wait_for_room(self) -> None: ...
    def send(self, mail: Sequence[Mail], made_at: float) -> None: ...
    def return_unsent(self, mail: Sequence[Mail]) -> None: ...


def post_on_commit(ledger: Ledger, post: Post, orders: Sequence[Claim | Recall]) -> None:
    ledger.flush()  # New runs get their ids.
    claims = [each for each in orders if isinstance(each, Claim)]
    work = [(claim.run, ledger.jobs[claim.run.job_id].rules) for claim in claims]
    mail: list[Mail] = [each for each in orders if isinstance(each, Recall)]
    mail += [
        Parcel(member, run, assignment, rules.route, rules.overlap, covers)
        for (run, member, covers), (_, rules), assignment in zip(
            claims, work, assignments(ledger.conn, work), strict=True
        )
    ]
    made_at, ctx = time.monotonic(), ledger.ctx

    def send() -> None:
        post.send(mail, made_at)
        LATENESS.observe((claim.run for claim in claims), ctx.db.now())

    ledger.sequel = Sequel(if_committed=send, if_in_doubt=lambda: post.return_unsent(mail))


def news_of(run: Run, kind: Kind, reason: str = "") -> Delivery:
    return Delivery(kind, run.job_id, run.id, run.claim, reason)
