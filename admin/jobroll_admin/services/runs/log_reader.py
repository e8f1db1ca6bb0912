"""A run's log, whichever kind of executor ran it.

Jobroll's send their logs to the admin, even for a run that reached them by XXL-JOB's protocol.
XXL-JOB's keep them, so those are read live unless a copy has been made.
"""

from collections.abc import Callable
from dataclasses import dataclass

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.phrases import Phrase, _, joined
from jobroll_admin.runs.logs import Log, load_log
from jobroll_admin.services.runs.queries import get_run

NOT_COPIED = _(
    "A successful run's log is copied only if its job's %(field)s setting says so.",
    field="keep_logs",
)


class LogView(Log):
    done: bool
    """The run has ended, so nothing more will come."""
    problem: Phrase | None = None
    """Why the executor that holds the log did not give it."""


@dataclass(frozen=True)
class LogReader:
    ctx: Context
    read_live: Callable[[Run, int], tuple[Log, Phrase | None]]
    """Asks a run's executor for its log from an offset. Returns what came, and any problem."""

    def read(self, who: Principal, run_id: int, offset: int = 0) -> LogView:
        # The run is read first, so a log that is called done is whole.
        run = get_run(self.ctx, who, run_id)
        is_remote = run.started_at is not None and not run.protocol.sends_logs
        with self.ctx.db.read() as conn:
            log, problem = load_log(conn, run_id, offset), None
            copied = is_remote and bool(log.head or load_log(conn, run_id).head)
        # A copy made while the run was lost is out of date if it has succeeded after all.
        if is_remote and (not copied or run.state == "succeeded"):
            live, trouble = self.read_live(run, offset)
            # From an offset, nothing new is no sign of a missing log unless the copy has more.
            gave_nothing = trouble or not (live.head or live.tail or (offset and not log.head))
            if not (copied and gave_nothing):
                log, problem = live, trouble
            if gave_nothing and not copied and run.state == "succeeded":
                no_log = _("%(address)s has no log of this run.", address=run.address)
                problem = joined([trouble or no_log, NOT_COPIED])
        return LogView(log.head, log.tail, log.offset, run.state not in OPEN, problem)
