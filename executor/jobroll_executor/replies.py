"""What the REST API answers, for the admin that sends it and the client that reads it."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")

Moment = Annotated[datetime, Meta(tz=True)]

API_PREFIX = "/api/v1"


class Reason(Struct):
    message: str


class Failure(Struct):
    """The body of every reply with a status of 400 or more."""

    error: Reason


class Page(Struct, Generic[T]):
    """Newest first. `next` is the `cursor` of the following page, if there is one."""

    items: list[T]
    next: str | None = None


class Progress(Struct):
    done: int
    total: int


class RunRecord(Struct):
    """One attempt at one shard of a fire.

    `scheduled_at` is the time that it works for, and `due_at` when it should have started.
    `shard_total` is null for a fire that has not been divided yet. `count` is how many due times
    a missed or skipped record stands for. `reason` is a stable code for what `message` says, if
    Jobroll wrote it. `result` is the JSON value that the handler returned; it is given only when
    one run is fetched by its id. `result_kept` is false if that value was too large or not JSON.
    `item` is the run's item of a map.
    """

    id: int
    job_id: int
    job_name: str
    app: str
    state: str
    message: str
    triggered_by: str
    params: str
    attempt: int
    shard: int
    shard_total: int | None
    address: str | None
    scheduled_at: Moment
    due_at: Moment
    started_at: Moment | None
    finished_at: Moment | None
    late_seconds: float | None
    stopping: bool
    progress: Progress | None
    count: int
    reason: str | None = None
    result: Any = None
    result_kept: bool = True
    priority: int = 0
    key: str | None = None
    item: Any = None


class Outcome(Struct):
    """What has come of a run, its fellow shards and their retries.

    `runs` has the deciding attempt of each shard. Once `done`, `state` and `message` are those of
    the first shard that did not succeed, if there is one. `superseded` has the ids of the other
    attempts.
    """

    done: bool
    state: str
    message: str
    runs: list[RunRecord]
    superseded: list[int] = []

    @property
    def succeeded(self) -> bool:
        return self.state == "succeeded"


class Fired(Struct):
    """The ids of the new runs, one for each shard."""

    runs: list[int]


class Refused(Struct):
    run: int
    message: str


class Handled(Struct):
    """`runs` are the new attempts of a rerun, or the runs that were dismissed."""

    runs: list[int]
    refused: list[Refused]


class AppQueue(Struct):
    """`reasons` counts the runs by why they wait. Those that are not due yet have no reason."""

    app: str
    queued: int
    oldest_due_at: Moment | None
    reasons: dict[str, int]


class WaitingFire(Struct):
    """A fire that some of its job's parents have succeeded for, but not these."""

    scheduled_at: Moment
    since: Moment
    parents: list[int]


class Cancelled(Struct):
    """How many runs were ended or asked to stop. With `more`, the call must be made again."""

    count: int
    more: bool = False


class Attempt(Struct):
    id: int
    state: str
    message: str
    address: str | None
    started_at: Moment | None
    finished_at: Moment | None


class Call(Struct):
    """One call of a task, followed through its retries. `id` is that of its first run.

    `state`, `message` and `result` are those of the attempt that decides it. The result of a task
    with shards is a list.
    """

    id: int
    app: str
    job_name: str
    params: str
    key: str | None
    priority: int
    enqueued_at: Moment
    due_at: Moment
    done: bool
    state: str
    message: str
    attempts: list[Attempt]
    result: Any = None


class ParentFire(Struct):
    """`name` is `app/name` for a parent in another app.

    `count` is null for a single result. It is the length of the list if the fire had shards.
    """

    name: str
    fire: int
    count: int | None


class Inputs(Struct):
    """What led to a run: its parents' fires, and the params of the fire at the top."""

    parents: list[ParentFire]
    root_params: str


class Results(Struct):
    """Some results of a fire, in the order of its shards from the one that was asked for."""

    values: list[Any]


class PoolRecord(Struct):
    """`running` and `queued` count the runs of its `jobs`."""

    app: str
    name: str
    concurrency: int | None
    rate: str | None
    running: int
    queued: int
    jobs: int


class Backfilled(Struct):
    """`count` due times from `first` to `last` are fired, as `runs`, for the `jobs` named.

    `not_ready` more were left out, because the job's parents have not succeeded for them.
    """

    count: int
    runs: list[int]
    jobs: list[str] = []
    first: Moment | None = None
    last: Moment | None = None
    not_ready: int = 0


class Redone(Struct):
    """The ids of the new runs, and the names of the jobs that run as a result."""

    runs: list[int]
    jobs: list[str] = []


class LogPart(Struct):
    """To follow a log, ask again from `offset` until `done`.

    `problem` says why an executor that keeps its own logs did not give this one.
    """

    text: str
    done: bool
    offset: int
    problem: str | None


class ExecutorRecord(Struct):
    """`handlers` and `slots` are null if it does not say; `last_seen` if it sends no heartbeats."""

    id: str
    app: str
    address: str
    last_seen: Moment | None
    handlers: list[str] | None
    metadata: dict[str, str]
    running: int
    draining: bool
    joined_at: Moment
    manual: bool
    takes_work: bool
    slots: int | None = None


class Entry(Struct, gc=False):
    """An executor, as discovery lists it."""

    address: str
    metadata: dict[str, str]


class Listing(Struct):
    """The whole registry: the executors of each app."""

    revision: int
    hash: str
    apps: dict[str, list[Entry]]


class Change(Struct, frozen=True, gc=False):
    """An executor joined (`add`), changed its metadata (`update`), or is gone or drained."""

    action: Literal["add", "update", "remove"]
    app: str
    address: str
    metadata: dict[str, str] = {}


class Delta(Struct):
    """The changes that lead to `revision`, and the hash of the registry after them."""

    revision: int
    hash: str
    events: list[Change]


class JobChange(Struct):
    """`changes` has the old and the new value of each field that differs."""

    app: str
    name: str
    action: Literal["create", "update"]
    changes: dict[str, tuple[Any, Any]]


class Applied(Struct, omit_defaults=True):
    """Two lists name jobs of the file that do not fire.

    `still_paused` has the paused jobs that it has as enabled, and `left_code` those that have left
    their worker's code.
    """

    jobs: list[JobChange]
    unchanged: int
    still_paused: list[str]
    left_code: list[str] = []
    pools: list[JobChange] = []
