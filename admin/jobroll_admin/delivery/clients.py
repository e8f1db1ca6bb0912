"""What is sent to an executor, what comes of it, and the client for Jobroll's own executors."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, select

from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import scripts
from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.model.rules import Rules
from jobroll_admin.registry.members import Member
from jobroll_executor.wire import (
    MAPPED_RESULT_LIMIT,
    RESULT_LIMIT,
    Assignment,
    Receipt,
    Script,
    Stop,
    Work,
)


class StartRequest(Struct, gc=False):
    member: Member
    run: Run
    """With its fire loaded."""
    job: LockedJob
    script: Script | None = None
    replaces: tuple[Run, ...] = ()
    """Runs on the same executor, which stops by job, that this one is to displace."""

    @property
    def rules(self) -> Rules:
        return self.job.rules

    @property
    def size(self) -> int:
        """In characters, of the parts that may be large."""
        run = self.run
        return (
            len(run.fire.params)
            + len(run.item or "")
            + (len(self.script.source) if self.script else 0)
        )

    def assignment(self) -> Assignment:
        run, rules, fire = self.run, self.rules, self.run.fire
        return Assignment(
            id=run.id,
            claim=run.claim,
            job_id=run.job_id,
            handler=rules.handler,
            scheduled_at=run.scheduled_at,
            params=fire.params,
            timezone=fire.timezone,
            attempt=run.attempt,
            shard_index=run.shard,
            shard_total=run.shard_total,
            timeout=run.policy.timeout,
            script=self.script,
            job_name=rules.name,
            ahead=run.free_attempts < run.policy.retry_lost,
            trace=fire.trace or "",
            previous_scheduled_at=fire.previous_at,
            item=run.item,
            has_parents=fire.parent_fires is not None,
            result_limit=MAPPED_RESULT_LIMIT if self.job.mapped_over else RESULT_LIMIT,
        )


class StopRequest(NamedTuple):
    member: Member
    run: Run

    @property
    def size(self) -> int:
        return 0


Request = StartRequest | StopRequest

Answer = Literal["accepted", "unanswered", "not_sent", "refused", "declined", "stopped"]
"""
accepted    the executor has the run
unanswered  the run was sent, and no clear answer came
not_sent    this attempt never reached the executor
refused     the executor will not run it, for a reason that fails the run
declined    the executor has not started it and never will, but another might
stopped     the executor confirms that it is no longer running
"""


class Delivery(Struct, gc=False):
    """What came of one request."""

    answer: Answer
    run: Run
    """As it was when the request was made."""
    reason: Reason | None = None


class ExecutorClient(Protocol):
    runs_per_call: int

    async def send(self, requests: Sequence[Request]) -> list[Delivery]:
        """One call to one executor. May raise NotSent or NoAnswer."""


def with_scripts(conn: Connection, requests: Collection[StartRequest]) -> list[StartRequest]:
    if not (ids := {each.rules.script_id for each in requests if each.rules.script_id}):
        return list(requests)
    query = select(scripts.c.id, scripts.c.language, scripts.c.source, scripts.c.created_at)
    found = {id: Script(*row) for id, *row in conn.execute(query.where(among(scripts.c.id, ids)))}
    return [replace(each, script=found.get(each.rules.script_id)) for each in requests]


class NativeClient:
    runs_per_call = 500

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def send(self, requests: Sequence[Request]) -> list[Delivery]:
        member, address = requests[0].member, requests[0].member.address
        starts = [each for each in requests if isinstance(each, StartRequest)]
        stopping = (each.run for each in requests if isinstance(each, StopRequest))
        stops = [Stop(run.id, run.stopping, run.claim) for run in stopping if run.stopping]
        work = Work(requests[0].run.boot or "", [each.assignment() for each in starts], stops)
        status, body = await self._transport.post(member, "/jobroll/work", work)
        if status == 401:
            raise NotSent(because("wrong_token", address=address, app=member.app))
        if status in (404, 409):
            raise NotSent(because("other_executor", address=address))
        try:
            receipt = msgspec.json.decode(body, type=Receipt) if status == 200 else None
        except msgspec.DecodeError:
            receipt = None
        if receipt is None:
            raise NoAnswer(because("bad_answer", address=address))
        declined, why = set(receipt.declined), because("declined", address=address)
        return [
            Delivery("declined", run, why) if run.id in declined else Delivery("accepted", run)
            for run in (each.run for each in starts)
        ]
