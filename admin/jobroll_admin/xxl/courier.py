"""Calling XXL-JOB's executors, in every dialect."""

import json
from typing import Any, NamedTuple

from jobroll_admin.engine.parcels import Parcel
from jobroll_admin.engine.transport import NoAnswer, Transport
from jobroll_admin.registry.members import Member

SUCCESS = 200


class Answer(NamedTuple):
    code: int
    message: str


class XxlCourier:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def start(self, parcel: Parcel) -> str | None:
        member = parcel.member
        path = "/trigger" if member.details.names_app else "/run"
        answer = await self._ask(member, path, _run_request(parcel))
        if answer is None:
            raise NoAnswer(f"{member.address} gave an answer that makes no sense")
        return None if answer.code == SUCCESS else f"{member.address} refused it: {answer.message}"

    async def stop(self, member: Member, job_id: int) -> None:
        await self._ask(member, "/kill", {"jobId": job_id})

    async def is_well(self, member: Member) -> bool:
        answer = await self._ask(member, "/beat", {})
        return answer is not None and answer.code == SUCCESS

    async def is_idle(self, member: Member, job_id: int) -> bool | None:
        answer = await self._ask(member, "/idleBeat", {"jobId": job_id})
        return answer and answer.code == SUCCESS

    async def _ask(self, member: Member, path: str, request: object) -> Answer | None:
        status, body = await self._transport.post(member, path, request)
        if 300 <= status < 500:
            return Answer(status, f"HTTP {status}")
        try:
            reply = json.loads(body.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        match reply:
            case {"code": int(code)} if status == SUCCESS:
                return Answer(code, str(reply.get("msg") or f"code {code}"))
            # The Go executor refuses with a list shaped like a callback.
            case [{"handleCode": int(code)} as item]:
                return Answer(code, str(item.get("handleMsg") or f"code {code}"))
        return None


def _run_request(parcel: Parcel) -> dict[str, Any]:
    """Exactly these twelve keys and no nulls: older pyxxl fails on anything else."""
    work, script = parcel.assignment, parcel.assignment.script
    return {
        "jobId": work.job_id,
        "executorHandler": work.handler,
        "executorParams": work.params,
        "executorBlockStrategy": "COVER_EARLY" if parcel.covers else "SERIAL_EXECUTION",
        "executorTimeout": work.timeout,
        "logId": work.id,
        "logDateTime": parcel.run.started_at,
        "glueType": script.language if script else "BEAN",
        "glueSource": script.source if script else "",
        "glueUpdatetime": script.updated_at if script else 0,
        "broadcastIndex": work.shard_index,
        "broadcastTotal": work.shard_total,
    }
