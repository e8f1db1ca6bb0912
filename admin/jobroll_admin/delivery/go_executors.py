"""Telling xxl-job-executor-go from the rest, because it must not run a handler twice at once.

It keeps one record for each handler, not for each run. Two runs that overlap, even of different
jobs, both report under the newer one's id, and the older job then counts as busy for ever.
"""

import asyncio

from sqlalchemy import select

from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.engine.parcels import Parcel
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.records import ACTIVE, State
from jobroll_admin.registry.members import Member

SUCCESS = b'{"code":200,"msg":""}'
BUSY = b'{"code":500,"msg":"Task is busy"}'
REMEMBERED = 50_000
LOOKS = 50
LOOK_SECONDS = 0.02

Rivals = dict[tuple[int, int], State]
"""By claim and id, which is the order in which they go."""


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
        """Whether it is one, and another run of the same handler is there or goes first."""
        try:
            rivals = await asyncio.to_thread(self._rivals, parcel)
            if not rivals or not await self.is_go(parcel.member):
                return False
            return not await self._all_give_way(parcel, rivals)
        except NoAnswer as error:
            # Only a question went out, not the run.
            raise NotSent(str(error)) from None
        except Unavailable:
            return self._verdicts.get((parcel.member.address, parcel.member.joined_at), False)

    async def _all_give_way(self, parcel: Parcel, rivals: Rivals) -> bool:
        """A later claim does, unless another process committed and sent it before it could see
        this one. Only its fate tells which. Any claim made from now on will see this one.
        """
        own = parcel.run.claim, parcel.run.id
        for _ in range(LOOKS):
            if any(state == "running" or claim < own for claim, state in rivals.items()):
                break
            await asyncio.sleep(LOOK_SECONDS)
            current = await asyncio.to_thread(self._rivals, parcel)
            if not (rivals := {claim: current[claim] for claim in rivals if claim in current}):
                return True
        return False

    def _rivals(self, parcel: Parcel) -> Rivals:
        query = select(runs.c.claim, runs.c.id, runs.c.state).where(
            runs.c.state.in_(ACTIVE),
            runs.c.address == parcel.run.address,
            runs.c.id != parcel.run.id,
            jobs.c.id == runs.c.job_id,
            jobs.c.handler == parcel.assignment.handler,
        )
        with self._db.read() as conn:
            return {(claim, id): state for claim, id, state in conn.execute(query)}

    def _remember(self, member: Member, verdict: bool) -> None:
        if len(self._verdicts) > REMEMBERED:
            self._verdicts.clear()
        self._verdicts[member.address, member.joined_at] = verdict
