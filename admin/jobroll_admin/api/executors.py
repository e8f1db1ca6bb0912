"""Listing and draining executors."""

from collections.abc import Sequence

from pydantic import NonNegativeInt

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Limit, Text, show_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT
from jobroll_admin.services import executors
from jobroll_admin.times import to_datetime, to_moment
from jobroll_admin.web import context
from jobroll_executor.replies import ExecutorRecord, Page

routes = Routes("Executors")


@routes.get("/executors")
def list_executors(
    who: Principal,
    *,
    app: Text | None = None,
    cursor: NonNegativeInt | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[ExecutorRecord]:
    """List executors, including those that are drained or that pull."""
    return show_page(executors.list_executors(context(), who, app, cursor, limit), _show)


@routes.post("/executors/<executor_id>/drain")
def drain_executor(who: Principal, executor_id: Text) -> ExecutorRecord:
    """Give an executor no new work, whatever it heartbeats."""
    return _show([executors.set_draining(context(), who, executor_id, draining=True)])[0]


@routes.post("/executors/<executor_id>/resume")
def resume_executor(who: Principal, executor_id: Text) -> ExecutorRecord:
    """Give a drained executor work again."""
    return _show([executors.set_draining(context(), who, executor_id, draining=False)])[0]


def _show(found: Sequence[executors.Executor]) -> list[ExecutorRecord]:
    return [
        ExecutorRecord(
            id=(member := each.member).id,
            app=member.app,
            address=member.address,
            last_seen=to_moment(each.last_seen),
            handlers=None if member.details.handlers is None else list(member.details.handlers),
            metadata=member.details.metadata,
            running=each.running,
            draining=member.draining,
            joined_at=to_datetime(member.joined_at),
            manual=member.manual,
            takes_work=member.takes_work,
            slots=member.details.slots or None,
        )
        for each in found
    ]
