"""A fire, a run and a job's changing state, as plain records.

Their fields are named for their columns, except for a last one that links to another record.
"""

from typing import Literal, get_args

from msgspec import Struct, json

from jobroll_admin.model.protocols import Protocol, protocol_of
from jobroll_admin.model.reasons import load_reason
from jobroll_admin.model.rules import Policy, Rules, parse_policy
from jobroll_admin.phrases import ENGLISH, Wording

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
FireKind = Literal["due", "redo", "adhoc"]
"""
due    for a due time, as it came
redo   for a time that someone chose, by a backfill or a trigger
adhoc  by a trigger that named no time
"""

STATES: tuple[State, ...] = get_args(State)
ACTIVE: tuple[State, ...] = ("sending", "running")
OPEN: tuple[State, ...] = ("queued", *ACTIVE)
ENDED = tuple(state for state in STATES if state not in OPEN)
RETRIED: tuple[State, ...] = ("failed", "timed_out", "lost")
FAILURES: tuple[State, ...] = (*RETRIED, "missed")

# In place of a shard total, for a fire that has not been divided into shards yet.
UNSPLIT = 0


class Fire(Struct, gc=False):
    """One occasion for a job to run. Its shards and attempts share it."""

    id: int
    """0 until it has been inserted."""
    job_id: int
    kind: FireKind
    """A child's fire has the kind of its parent's."""
    scheduled_at: int
    timezone: str
    params: str
    root_id: int | None = None
    """For a child's fire, the fire at the top of the pipeline that led to it."""
    trace: str | None = None
    """The W3C `traceparent` of the trigger that began it."""
    shards_left: int | None = None
    """How many shards have yet to succeed. A fire of one shard is never updated, and has None."""
    previous_at: int | None = None
    """The due time before `scheduled_at`, in the schedule that began it."""
    priority: int | None = None
    """Its trigger's, in place of the job's."""
    key: str | None = None
    parent_fires: str | None = None
    """The ids of the fires whose results it reads, as JSON."""
    item_count: int | None = None
    """For a map, the length of its list."""
    redo_id: int | None = None
    """The fire with which someone began to redo part of a pipeline. That fire itself has 0."""

    @property
    def root(self) -> int:
        return self.root_id or self.id

    @property
    def redo(self) -> int:
        """The id of the fire that began the redo that it is part of, or 0 if there is none."""
        if self.redo_id is not None:
            return self.redo_id or self.id
        return self.root if self.kind == "redo" else 0

    @property
    def parent_ids(self) -> list[int]:
        return json.decode(self.parent_fires or "[]", type=list[int])


class Run(Struct, gc=False):
    """One attempt at one shard of a fire."""

    id: int
    """0 until it has been inserted."""
    job_id: int
    app: str
    fire_id: int
    triggered_by: Cause
    origin: Cause
    """As `triggered_by`, but for a retry or a child it is the origin of the run that led to it."""
    scheduled_at: int
    """The time that the handler is told it works for."""
    created_at: int
    due_at: int
    """When it should start. Lateness and grace count from here."""
    shard: int = 0
    shard_total: int = 1
    attempt: int = 1
    free_attempts: int = 0
    """How many of the earlier attempts were lost and spent none of the job's `retries`."""
    count: int = 1
    """How many due times a `missed` record stands for."""
    target: str | None = None
    """The executor that it should go to: a trigger's choice, or its place in a broadcast."""
    pinned: bool = False
    """It must go to its target, and waits while that is away."""
    state: State = "queued"
    reason: str | None = None
    """A stored Reason: the admin's account of its state."""
    message: str = ""
    """Its executor's account."""
    address: str | None = None
    """Where it was sent. While it is queued, where it was last turned away."""
    boot: str | None = None
    claim: int = 0
    """Names one routing of the run, so that an answer about an earlier one is ignored."""
    stored_policy: str | None = None
    started_at: int | None = None
    finished_at: int | None = None
    deadline: int | None = None
    """When the dispatcher must look at it again, if it is still active."""
    unconfirmed: bool = False
    """It was sent, but its executor has not said that it arrived."""
    stopping: Stopping | None = None
    doubt: Doubt | None = None
    """Why the rescuer has suspected, since `doubted_at`, that it is lost."""
    doubted_at: int | None = None
    boost: int | None = None
    """How far its priority is above its job's, which may change while it waits."""
    expires_at: int | None = None
    """If it has not started by then, it is missed."""
    snoozes: int | None = None
    """How many of the earlier attempts asked to be tried later."""
    parallel: int | None = None
    """For a backfill: how many fires may run at once, in place of the job's overlap rule."""
    item: str | None = None
    """Its item of a map, as JSON."""
    result: str | None = None
    """Only for writing. It may be large, so runs.values reads it when it is asked for."""
    loaded_fire: Fire | None = None

    @property
    def fire(self) -> Fire:
        assert self.loaded_fire, "The fire has not been loaded."
        return self.loaded_fire

    @property
    def executor(self) -> tuple[str, str]:
        """The app and address that it was sent to."""
        return self.app, self.address or ""

    @property
    def protocol(self) -> Protocol:
        return protocol_of(self.address, self.boot)

    @property
    def policy(self) -> Policy:
        return parse_policy(self.stored_policy or "{}")

    @property
    def text(self) -> str:
        """Its reason in English or, if it has none, its message."""
        return self.word(ENGLISH)

    def word(self, wording: Wording) -> str:
        if not self.reason:
            return self.message
        return load_reason(self.reason).phrase.word(wording)

    @property
    def is_scheduled(self) -> bool:
        """Whether a due time began it, so that `overlap` and `misfire` limit how many such wait.

        Every other run is accepted work, which waits for an executor for as long as that takes.
        """
        is_new = self.triggered_by != "retry" and not self.is_under_way_in_map
        return self.origin in ("schedule", "catch-up") and is_new

    @property
    def is_under_way_in_map(self) -> bool:
        """Whether it is an item of a map, or stands for the later items of one that has begun."""
        return self.item is not None or (self.shard > 0 and self.shard_total == UNSPLIT)

    @property
    def always_waits(self) -> bool:
        """Work that was missed or went wrong waits its turn under `skip` and `replace` too."""
        return self.origin in ("catch-up", "backfill", "rerun") or self.triggered_by == "retry"


class LockedJob(Struct, gc=False):
    id: int
    version: int
    next_at: int | None
    """The first due time with no fire on record."""
    last_due: int
    """The latest due time on record. Nothing, not even a clock set back, plans it again."""
    wake_at: int | None
    """When the dispatcher must next look at this job."""
    queued: int
    """How many of its runs are waiting."""
    waiting_for: str | None
    """A stored Reason: why those that are due cannot start."""
    starved_at: int | None
    """Since when a run has had no executor at all."""
    ready_app: str | None
    """The job's app, while a run lacks only a free slot. The job then has a place in its line."""
    ready_rank: int | None
    """The priority, negated, so that one ascending index gives the order of the line."""
    ready_turn: int | None
    turn: int
    """The position of the `round` route, shared by all nodes."""
    failing_run: int | None
    """The latest of its failures that is still unmended."""
    held: bool | None
    """Nothing of it may start."""
    mapped_over: bool | None
    """Another job maps over its result."""
    recent_starts: str | None
    """What its `rate` is checked against. It is described in dispatch.limits."""
    rules: Rules

    def is_woken(self, now: int) -> bool:
        return self.wake_at is not None and self.wake_at <= now

    def wake(self, at: int) -> None:
        if self.wake_at is None or at < self.wake_at:
            self.wake_at = at
