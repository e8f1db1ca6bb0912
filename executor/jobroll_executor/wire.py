"""What executors and the admin say to each other.

Every call is a JSON POST with both headers below. Registration is XXL-JOB's own, with one extra
key that other admins ignore. A Jobroll admin marks its replies with PROTOCOL_HEADER, and only
then does an executor use the calls under `/api/jobroll/`.

    executor to admin       body            reply
    /api/registry           Registration    Reply
    /api/registryRemove     Registration    Reply
    /api/jobroll/report     Report          Reply
    /api/jobroll/declare    Declaration     Reply
    /api/jobroll/probe      Registration    Reply, a refusal if the admin cannot reach the address
    /api/jobroll/pull       Pull            Work

    admin to executor
    /jobroll/work           Work            Receipt

XXL-JOB's paths answer HTTP 200 and put a refusal in `Reply.code`. Ours use the HTTP status, with
a Reply as the body of any error: 400 will never succeed, 401 is the token, 409 is another boot's
work, and 503 is worth repeating. Times are milliseconds since the epoch.
"""

from typing import Any, Literal

from msgspec import Struct

TOKEN_HEADER = "XXL-JOB-ACCESS-TOKEN"
APP_HEADER = "XXL-JOB-APPNAME"
PROTOCOL_HEADER = "Jobroll-Protocol"
PROTOCOL = "1"

BODY_LIMIT = 16 * 1024 * 1024
MESSAGE_LIMIT = 50_000
RESULT_LIMIT = 1024 * 1024
MAPPED_RESULT_LIMIT = 16 * RESULT_LIMIT
# A result travels inside a JSON string, where escapes may double its size.
REPORT_LIMIT = 2 * MAPPED_RESULT_LIMIT + BODY_LIMIT // 2
# A log keeps this many characters from its start, and of the rest only the last LOG_TAIL.
LOG_HEAD = 1_000_000
LOG_TAIL = 100_000
PULL_SCHEME = "pull://"
ANY_CLAIM = 0

RunKey = tuple[int, int]
"""A run's id and claim. The id alone is not enough, since a restored database reuses ids."""


class Message(Struct, omit_defaults=True):
    """Unknown keys are ignored, so either side may be the newer one."""


class Reply(Struct):
    code: int
    msg: str | None = None


class Presence(Message):
    """What a Jobroll executor adds to its heartbeat."""

    boot: str
    """Random for each start, so that a restart on the same address is noticed."""
    handlers: list[str] = []
    jobs: list[str] = []
    """Names of the jobs that its code declares."""
    metadata: dict[str, str] = {}
    scripts: bool = False
    slots: int = 0
    """How many runs it can execute at once. 0 if it does not say."""
    runs: list[int] = []
    """Every run it has taken whose result the admin has not yet acknowledged."""
    leaving: bool = False
    """It has deregistered and is finishing `runs`: renew them, but do not rejoin.

    From its removal on it takes no run, so the admin reroutes any unconfirmed one not in `runs`.
    """


class Registration(Message, rename="camel"):
    registry_group: str
    registry_key: str
    registry_value: str
    """The address. A pull executor has none, and names itself `pull://<unique name>`."""
    jobroll: Presence | None = None


class Script(Message):
    language: str
    """XXL-JOB's glue type, such as GLUE_SHELL."""
    source: str
    updated_at: int


class Assignment(Message):
    """One run to execute.

    The admin resends when in doubt, so an executor remembers what it did with each (id, claim)
    and answers a resend in the same way: accepted or declined.
    """

    id: int
    claim: int
    """Names this routing of the run; a declined run comes back with a higher one.

    It is no earlier than the time at which the run was recorded. A restored database gives old ids
    to new runs, so only the id and the claim together identify a run.
    """
    job_id: int
    handler: str
    scheduled_at: int
    params: str = ""
    timezone: str = "UTC"
    attempt: int = 1
    shard_index: int = 0
    shard_total: int = 1
    timeout: int = 0
    script: Script | None = None
    job_name: str = ""
    ahead: bool = False
    """It may wait briefly for a slot. Any other run is declined if no slot is free."""
    trace: str = ""
    """The W3C `traceparent` of the trigger that began its fire."""
    previous_scheduled_at: int | None = None
    item: str | None = None
    """For a shard of a map, its item as JSON text."""
    has_parents: bool = False
    """Its fire follows others, whose results it may fetch from the REST API."""
    result_limit: int = RESULT_LIMIT

    @property
    def key(self) -> RunKey:
        return self.id, self.claim


class Stop(Message):
    """A request to end a run, repeated until its result arrives.

    For a run it has never seen, the executor reports `outcome` and refuses the run from then on.
    """

    id: int
    outcome: Literal["killed", "timed_out"]
    claim: int = ANY_CLAIM

    @property
    def key(self) -> RunKey:
        return self.id, self.claim


class Work(Message):
    boot: str
    runs: list[Assignment] = []
    stops: list[Stop] = []


class Receipt(Message):
    declined: list[int] = []
    """Runs that it will not start because it is full or leaving. It has taken the others."""


class Pull(Message):
    """A long poll for work, which also acknowledges the work of earlier polls.

    A wait ends with an empty reply, and the next poll gets the work.
    Runs that it cannot take go back as `returned` results. An admin with too many polls open
    answers at once, with a Retry-After header.
    """

    app: str
    address: str
    boot: str
    runs: list[RunKey] = []
    """The id and claim of each run it holds. These are not sent again."""
    stopping: list[int] = []
    """Runs whose Stop it has received. If `runs` has an id twice, this means the later claim."""
    wait: float = 25


class Result(Message):
    id: int
    outcome: Literal["succeeded", "failed", "timed_out", "killed", "returned"]
    """`returned` hands back a run that was taken but never started."""
    message: str = ""
    claim: int = 0
    retry: bool = True
    """False if the handler asked not to be retried."""
    retry_after: float | None = None
    """Seconds, if the handler chose its own retry delay."""
    value: str | None = None
    """What the handler returned, as JSON text of at most the assignment's `result_limit` bytes."""
    value_dropped: bool = False
    """The handler returned a value, but one that is too large or not JSON. `message` says which."""
    snoozed: bool = False
    """With `failed` and `retry_after`: it asks to be tried later, and has not really failed."""

    @property
    def key(self) -> RunKey:
        return self.id, self.claim


class LogChunk(Message):
    """Part of a log. Sending an offset again replaces the chunk there.

    Chunks of the head end at or before LOG_HEAD. The tail starts with a chunk at exactly LOG_HEAD,
    which opens with the mark of any cut. Further chunks add up to LOG_TAIL characters to it, each
    at the offset where the last ended. A new chunk at LOG_HEAD replaces it, additions included.
    """

    id: int
    offset: int
    """In characters."""
    text: str
    claim: int = 0


class Progress(Message):
    id: int
    done: int
    total: int
    claim: int = 0


class Report(Message):
    """Stored in one transaction. A run's last chunks come with its result, or before it."""

    results: list[Result] = []
    logs: list[LogChunk] = []
    progress: list[Progress] = []
    ahead: int = 0
    """How many runs beyond its slots the executor wants, to cover the time that a refill takes."""


class PoolLimits(Message):
    """A pool, as a worker's code or a jobs file has it."""

    name: str
    concurrency: int | None = None
    rate: str | None = None


class NewCall(Message):
    params: str
    delay: float | None = None
    run_at: str | None = None
    priority: int | None = None
    expires: float | None = None
    key: str | None = None


class Enqueue(Message):
    """The body of the REST API's `/tasks/enqueue`. `job` and `pools` serve to create the job."""

    app: str
    job: dict[str, Any]
    calls: list[NewCall]
    pools: list[PoolLimits] = []


class Declaration(Message):
    """The jobs in a worker's code, sent until accepted once."""

    app: str
    jobs: list[dict[str, Any]]
    """Fields as in the REST API, without `app`. Parents may be given by name.

    A job may also have `renamed_from`, a list of its earlier names.
    """
    age: float
    """Seconds since the worker started: the youngest live worker's code holds."""
    boot: str = ""
    program: str = ""
    """Tells apart the programs that serve one app. Only its own program can withdraw a job.

    Unless the user names it, it is `MODULE@PLACE`. The place stands for the host and the file.
    """
    pools: list[PoolLimits] = []
