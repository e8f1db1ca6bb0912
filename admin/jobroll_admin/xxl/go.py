"""Telling xxl-job-executor-go from the rest, because it must not run a handler twice at once.

It keeps one record for each handler, not for each run. Two runs that overlap, even of different
jobs, both report under the newer one's id, and the older job then counts as busy for ever.
"""

import asyncio

from sqlalchemy import select, tuple_

from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.engine.parcels import Parcel
from jobroll_admin.engine.transport import NoAnswer, NotSent, Transport
from jobroll_admin.errors import Unavailable
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.records import ACTIVE

SUCCESS = b'{"code":200,"msg":""}'
BUSY = b'{"code":500,"msg":"Task is busy"}'
REMEMBERED = 50_000


class GoExecutors:
    """Nearly every other executor is ruled out by its first reply, at no cost."""

    def __init__(self, ctx: Context, transport: Transport) -> None:
        self._db = ctx.db
        self._transport = transport
        self._verdicts: dict[tuple[str, int], bool] = {}

    def may_be(self, member: Member) -> bool:
        return self._verdicts.get((member.address, member.joined_at), True)

    def note_success(self, member: Member, reply: bytes) -> None:
        if reply != SUCCESS:
            self._remember(member, False)

    async def is_go(self, member: Member) -> bool:
        verdict = self._verdicts.get((member.address, member.joined_at))
        if verdict is None:
            _, reply = await self._transport.post(member, "/beat", {})
            if reply == SUCCESS:
                # Others may word a success alike. Only it calls an unreadable job id busy.
                _, reply = await self._transport.post(member, "/idleBeat", {"jobId": "none"})
            verdict = reply == BUSY
            self._remember(member, verdict)
        return verdict

    async def would_confuse(self, parcel: Parcel) -> bool:
        """Whether it is one, and an earlier run of the same handler is there or on its way."""
        try:
            has_rival = await asyncio.to_thread(self._has_rival, parcel)
            return has_rival and await self.is_go(parcel.member)
        except NoAnswer as error:
            # Only a question went out, not the run.
            raise NotSent(str(error)) from None
        except Unavailable:
            return self._verdicts.get((parcel.member.address, parcel.member.joined_at), False)

    def _has_rival(self, parcel: Parcel) -> bool:
        run = parcel.run
        earlier = tuple_(runs.c.claim, runs.c.id) < (run.claim, run.id)
        query = select(runs.c.id).join(jobs, jobs.c.id == runs.c.job_id)
        query = query.where(
            runs.c.state.in_(ACTIVE),
            runs.c.address == run.address,
            jobs.c.handler == parcel.assignment.handler,
            earlier | ((runs.c.state == "running") & (runs.c.id != run.id)),
        )
        with self._db.read() as conn:
            return conn.scalar(query.limit(1)) is not None

    def _remember(self, member: Member, verdict: bool) -> None:
        if len(self._verdicts) > REMEMBERED:
            self._verdicts.clear()
        self._verdicts[member.address, member.joined_at] = verdict
