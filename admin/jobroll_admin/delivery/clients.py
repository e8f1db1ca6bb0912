"""Speaking to an executor in its own protocol: ours here, and XXL-JOB's at its edge."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.engine.parcels import Mail, Parcel, Recall, news_of
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.deliveries import Delivery
from jobroll_executor.wire import Receipt, Stop, Work


class Busy(Exception):
    """The executor has not started the run, and cannot until another has ended."""


class ForeignCourier(Protocol):
    """For executors that are not ours. Each call may raise NotSent or NoAnswer."""

    async def start(self, parcel: Parcel) -> str | None:
        """Returns why it refused, if it did. May raise Busy."""

    async def stop(self, recall: Recall) -> bool:
        """Whether the job has stopped there."""

    async def is_well(self, member: Member) -> bool: ...

    async def is_idle(self, member: Member, job_id: int) -> bool | None:
        """None if its answer says neither."""


async def deliver_work(transport: Transport, mail: Sequence[Mail]) -> list[Delivery]:
    """Send any number of runs and stops to one boot of one of our executors."""
    member, boot = mail[0].member, mail[0].run.boot
    parcels = [each for each in mail if isinstance(each, Parcel)]
    stops = [
        Stop(e.run.id, e.run.stopping) for e in mail if isinstance(e, Recall) and e.run.stopping
    ]
    work = Work(boot or "", [parcel.assignment for parcel in parcels], stops)
    status, body = await transport.post(member, "/jobroll/work", work)
    if status in (401, 404, 409):
        raise NotSent(f"{member.address} is no longer the executor that registered there")
    try:
        declined = set(msgspec.json.decode(body, type=Receipt).declined) if status == 200 else None
    except msgspec.DecodeError:
        declined = None
    if declined is None:
        raise NoAnswer(f"{member.address} gave an answer that makes no sense (HTTP {status})")
    return [
        news_of(run, "declined", f"{member.address} is full or leaving")
        if run.id in declined
        else news_of(run, "taken")
        for run in (parcel.run for parcel in parcels)
    ]
