"""What became of sending a run, or of asking for it to stop."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import select

from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.unit_of_work import Ledger, in_ledger
from jobroll_admin.text import storable
from jobroll_executor.wire import MESSAGE_LIMIT

DEFER_MS = 250
STILL_OPEN = (
    select(runs.c.id)
    .where(among(runs.c.id, name="ids"), runs.c.finished_at.is_(None))
    .with_hint(*force_index(runs))
)

Kind = Literal["taken", "unsent", "declined", "deferred", "refused", "unknown", "stopped"]
"""
taken     the executor has it
unsent    this attempt never reached the executor
declined  the executor has not started it and never will, but another might
deferred  likewise, but only until another run there has ended
refused   the executor will not run it, for a reason that fails the run
unknown   it was sent and no clear answer came
stopped   the executor confirms that it is no longer running
"""


class Delivery(NamedTuple):
    kind: Kind
    job_id: int
    run_id: int
    claim: int
    reason: str = ""


def record_deliveries(ctx: Context, deliveries: Sequence[Delivery]) -> None:
    # Quick runs have usually ended by now, and their acknowledgements need no lock or write.
    taken = [each.run_id for each in deliveries if each.kind == "taken"]
    with ctx.db.read() as conn:
        still_open = set(conn.scalars(STILL_OPEN, {"ids": taken}))
    if news := [each for each in deliveries if each.kind != "taken" or each.run_id in still_open]:
        in_ledger(ctx, lambda ledger: _record(ledger, news))


def _record(ledger: Ledger, deliveries: Sequence[Delivery]) -> None:
    ledger.lock({each.job_id for each in deliveries})
    found = ledger.get({each.run_id for each in deliveries})
    for each in deliveries:
        run = found.get(each.run_id)
        if run and run.state in ACTIVE and run.claim == each.claim:
            _apply(ledger, run, each.kind, storable(each.reason, MESSAGE_LIMIT))


def _apply(ledger: Ledger, run: Run, kind: Kind, reason: str) -> None:
    awaited = run.state == "sending" or run.unconfirmed
    # Once one of ours is in doubt it is resent, and this attempt's fate is not the whole story.
    only_attempt = run.state == "sending" or not run.boot
    match kind:
        case "taken" if awaited:
            transitions.confirm(ledger, run)
        case "unknown" if run.state == "sending":
            transitions.doubt(ledger, run, reason)
        case "unsent" if awaited and only_attempt:
            transitions.requeue(ledger, run, reason)
        case "declined" if awaited:
            transitions.requeue(ledger, run, reason)
        case "deferred" if awaited:
            transitions.requeue(ledger, run, reason, DEFER_MS)
        case "refused" if awaited and only_attempt:
            transitions.end(ledger, run, run.stopping or "failed", reason)
        case "stopped" if run.stopping:
            transitions.end(ledger, run, run.stopping, run.message)
