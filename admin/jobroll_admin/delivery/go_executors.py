"""Telling xxl-job-executor-go from the rest, because it must not run a handler twice at once.

It keeps one record for each handler, not for each run. Two runs that overlap, even of different
jobs, both report under the newer one's id, and the older job then counts as busy for ever.
"""

import asyncio

from sqlalchemy import select

from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.delivery.clients import StartRequest
from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.records import ACTIVE, State
from jobroll_admin.registry.members import Member

SUCCESS = b'{"code":200,"msg":""}'
BUSY = b'{"code":500,"msg":"Task is busy"}'
REMEMBERED = 50_000
POLLS = 50
POLL_SECONDS = 0.02

Conflicts = dict[tuple[int, int], State]
"""Other active runs of a handler on one executor, by claim and id. The lowest goes first."""


class GoExecutors:
    """Nearly every other executor is ruled out by its first reply, at no cost."""

    def __init__(self, db: Database, transport: Transport) -> None:
        self._db = db
        self._transport = transport
        self._known: dict[tuple[str, int], bool] = {}

    def may_be(self, member: Member) -> bool:
        return self._known.get((member.address, member.joined_at), True)

    def note_success(self, member: Member, reply: bytes) -> None:
        if reply != SUCCESS:
            self._remember(member, False)

    async def is_go(self, member: Member) -> bool:
        is_go = self._known.get((member.address, member.joined_at))
        if is_go is None:
            _, reply = await self._transport.post(member, "/beat", {})
            if reply == SUCCESS:
                # Others may word a success alike, but only Go's answers a bad job id with "busy".
                _, reply = await self._transport.post(member, "/idleBeat", {"jobId": "none"})
            is_go = reply == BUSY
            self._remember(member, is_go)
        return is_go

    async def would_confuse(self, request: StartRequest) -> bool:
        """Whether the executor is Go's, and another run of the handler is there or goes first."""
        try:
            conflicts = await asyncio.to_thread(self._conflicts, request)
            if not conflicts or not await self.is_go(request.member):
                return False
            return not await self._all_yield(request, conflicts)
        except NoAnswer as error:
            # Only a probe went out, not the run.
            raise NotSent(error.reason) from None
        except Unavailable:
            return self._known.get((request.member.address, request.member.joined_at), False)

    async def _all_yield(self, request: StartRequest, conflicts: Conflicts) -> bool:
        """Whether every conflicting run is declined, so that this one may go.

        A later claim yields to this one, unless another process sent it before this one was
        committed. Only waiting to see what becomes of it tells which.
        """
        own = request.run.claim, request.run.id
        for _ in range(POLLS):
            if any(state == "running" or claim < own for claim, state in conflicts.items()):
                break
            await asyncio.sleep(POLL_SECONDS)
            current = await asyncio.to_thread(self._conflicts, request)
            if not (
                conflicts := {claim: current[claim] for claim in conflicts if claim in current}
            ):
                return True
        return False

    def _conflicts(self, request: StartRequest) -> Conflicts:
        query = select(runs.c.claim, runs.c.id, runs.c.state).where(
            runs.c.state.in_(ACTIVE),
            runs.c.address == request.run.address,
            runs.c.id != request.run.id,
            jobs.c.id == runs.c.job_id,
            jobs.c.handler == request.rules.handler,
        )
        with self._db.read() as conn:
            return {(claim, id): state for claim, id, state in conn.execute(query)}

    def _remember(self, member: Member, is_go: bool) -> None:
        if len(self._known) > REMEMBERED:
            self._known.clear()
        self._known[member.address, member.joined_at] = is_go
