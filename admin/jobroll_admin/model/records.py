"""A run and a job's moving parts, as plain records whose fields are named for their columns.

    queued -> sending -> running -> succeeded, failed, timed_out, killed or lost
       |         `-> queued again, if it surely was not taken
       `-> skipped, missed or killed

A result may overtake the acknowledgement, so `sending` can end directly. `lost` means unknown:
it is the one end that a real result still replaces.
"""

from typing import Literal, get_args

from msgspec import Struct

from jobroll_admin.model.rules import Rules

State = Literal[
    "queued",
    "sending",
    "running",
    "succeeded",
    "failed",
    "timed_out",
    "killed",
    "lost",
    "skipped",
    "missed",
]
Cause = Literal["schedule", "catch-up", "trigger", "backfill", "parents", "retry", "rerun"]
Stopping = Literal["killed", "timed_out"]
Doubt = Literal["disowned", "unreachable"]

STATES: tuple[State, ...] = get_args(State)
ACTIVE: tuple[State, ...] = ("sending", "running")
OPEN: tuple[State, ...] = ("queued", *ACTIVE)
ENDED = tuple(state for state in STATES if state not in OPEN)
RETRIED: tuple[State, ...] = ("failed", "timed_out", "lost")
FAILURES: tuple[State, ...] = (*RETRIED, "missed")

# Marks a fire key that a job took over from its parents.
INHERITED = ">"
# In place of a shard total, for a fire recorded before it could be divided into shards.
UNSPLIT = 0


class Run(Struct, gc=False):
    id: int
    """0 until the ledger has inserted it."""
    job_id: int
    app: str
    fire_key: str
    """The same for all shards and attempts of a fire. A due time's key is that time."""
    triggered_by: Cause
    scheduled_at: int
    """The time the handler is told it is working for, which a trigger may choose."""
    created_at: int
    due_at: int
    """When it should start. Lateness and grace count from here."""
    params: str
    shard: int = 0
    shard_total: int = 1
    attempt: int = 1
    count: int = 1
    """How many due times a `missed` or `skipped` record stands for."""
    target: str | None = None
    """The address that a trigger named, or that a broadcast's shard is meant for."""
    state: State = "queued"
    message: str = ""
    address: str | None = None
    """Where it was sent. While queued, where it was last turned away."""
    boot: str | None = None
    claim: int = 0
    """Names one routing of the run, so that news of an earlier one is ignored."""
    started_at: int | None = None
    finished_at: int | None = None
    deadline: int | None = None
    """When the engine must look at it again, if it is still active."""
    unconfirmed: bool = False
    """It was sent, but its executor has not said that it arrived."""
    stopping: Stopping | None = None
    doubt: Doubt | None = None
    doubted_at: int | None = None

    @property
    def root_key(self) -> str:
        return self.fire_key.removeprefix(INHERITED)

    @property
    def executor(self) -> tuple[str, str]:
        """The app and address that it was sent to."""
        return self.app, self.address or ""

    @property
    def holds_slot(self) -> bool:
        """Whether it stands in the way of the job's next fire, if it is open."""
        return self.state != "queued" or self.triggered_by == "retry"


class LockedJob(Struct, gc=False):
    id: int
    version: int
    next_at: int | None
    """The first due time with no fire on record."""
    last_due: int
    """The latest due time on record. Nothing, not even a clock set back, plans it again."""
    wake_at: int | None
    """When the engine next has anything to do for this job."""
    starved_at: int | None
    """Since when a run has been waiting for lack of an executor."""
    queued: int
    retrying: int
    """How many of the queued runs are retries."""
    turn: int
    """The position of round robin, shared by all nodes."""
    failing_run: int | None
    """The latest final failure that no success has followed."""
    failing_shard: int
    rules: Rules

    def count_queued(self, run: Run, change: int) -> None:
        self.queued += change
        if run.triggered_by == "retry":
            self.retrying += change

    def wake(self, at: int) -> None:
        if self.wake_at is None or at < self.wake_at:
            self.wake_at = at
