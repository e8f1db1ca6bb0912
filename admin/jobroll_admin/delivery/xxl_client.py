"""Calling XXL-JOB's executors, in every dialect.

None of them runs a job twice at once. They queue the second run instead, where its timeout would
be miscounted and a kill would hit both. So a run that may find its job busy is sent to be turned
away in that case, and waits at the admin.
"""

import re
import time
from collections.abc import Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.config import Settings
from jobroll_admin.db.database import Database
from jobroll_admin.delivery.clients import Delivery, Request, StartRequest, StopRequest
from jobroll_admin.delivery.go_executors import GoExecutors
from jobroll_admin.delivery.transport import NoAnswer, Transport
from jobroll_admin.delivery.xxl_replies import SUCCESS, Answer, parse_reply
from jobroll_admin.model.reasons import because
from jobroll_admin.registry.members import Member
from jobroll_admin.text import storable
from jobroll_executor.wire import MESSAGE_LIMIT

OTHER_PATH = {"/run": "/trigger", "/trigger": "/run"}
# How Java, pyxxl and .NET, and then Go, turn away a run of a job that they are running.
BUSY = re.compile(r"discard[ _]later|has been discarded|discard!|^There are tasks running", re.I)
KILLS_REMEMBERED = 50_000


class XxlClient:
    runs_per_call = 1

    def __init__(
        self, db: Database, tokens: ExecutorTokens, settings: Settings, transport: Transport
    ) -> None:
        self._transport = transport
        self._kill_seconds = settings.dead_seconds
        self._go = GoExecutors(db, transport)
        previous = settings.previous_access_token
        self._previous_token = previous and tokens.scope(previous.get_secret_value()).token_id
        self._paths: dict[str, str] = {}
        self._killed_at: dict[int, float] = {}

    async def send(self, requests: Sequence[Request]) -> list[Delivery]:
        [request] = requests
        if isinstance(request, StartRequest):
            return await self._start(request)
        return [Delivery("stopped", request.run)] if await self._stop(request) else []

    async def responds(self, member: Member) -> bool:
        """A gateway's error page is no sign of the executor behind it."""
        return await self._ask(member, "/beat", {}) is not None

    async def is_healthy(self, member: Member) -> bool:
        answer = await self._ask(member, "/beat", {})
        return answer is not None and answer.code == SUCCESS

    async def is_idle(self, member: Member, job_id: int) -> bool | None:
        """None if its answer says neither."""
        answer = await self._ask(member, "/idleBeat", {"jobId": job_id})
        if answer is None or answer.is_about_the_call:
            return None
        return answer.code == SUCCESS

    async def _start(self, request: StartRequest) -> list[Delivery]:
        member, run, address = request.member, request.run, request.member.address
        if self._go.may_be(member) and await self._go.would_confuse(request):
            if request.replaces:
                await self._ask(member, "/kill", {"jobId": run.job_id})
            return [Delivery("declined", run, because("busy_with_handler", address=address))]
        answer = await self._send(member, _run_request(request))
        if answer.code == SUCCESS:
            return [Delivery("accepted", run), *(Delivery("stopped", r) for r in request.replaces)]
        if BUSY.search(answer.message):
            return [Delivery("declined", run, because("busy_with_job", address=address))]
        said = storable(answer.message, MESSAGE_LIMIT)
        return [Delivery("refused", run, because("refused", address=address, message=said))]

    async def _stop(self, request: StopRequest) -> bool:
        """Returns whether the job has stopped there."""
        member, run = request
        answer = await self._ask(member, "/kill", {"jobId": run.job_id})
        if answer and answer.code == SUCCESS:
            if len(self._killed_at) > KILLS_REMEMBERED:
                self._killed_at.clear()
            self._killed_at.setdefault(run.id, time.monotonic())
        # Go says that it is idle at once, and only its result shows that the handler has returned.
        if await self._go.is_go(member):
            return False
        # DotXxlJob says that it is busy for ever, so its answer to the kill must be trusted.
        waited = time.monotonic() - self._killed_at.get(run.id, time.monotonic())
        return bool(await self.is_idle(member, run.job_id)) or waited > self._kill_seconds

    async def _send(self, member: Member, request: dict[str, Any]) -> Answer:
        """Only a heartbeat tells the dialect, so a hand-entered address may need a second try."""
        usual = "/trigger" if member.details.names_app else "/run"
        path = self._paths.get(member.address, usual)
        answer = await self._offer(member, path, request)
        if answer.is_unknown_path:
            second = await self._offer(member, OTHER_PATH[path], request)
            if not second.is_unknown_path:
                self._paths[member.address] = OTHER_PATH[path]
                return second
        return answer

    async def _offer(self, member: Member, path: str, request: dict[str, Any]) -> Answer:
        if (answer := await self._ask(member, path, request)) is None:
            raise NoAnswer(because("bad_answer", address=member.address))
        return answer

    async def _ask(self, member: Member, path: str, request: object) -> Answer | None:
        status, body = await self._transport.post(member, path, request)
        if (answer := parse_reply(status, body)) is None:
            return None
        if answer.code == SUCCESS:
            self._go.note_success(member, body)
        elif self._previous_token and answer.is_wrong_token and not member.details.token_id:
            # During a rotation, only a heartbeat tells which of the two tokens an executor has.
            details = replace(member.details, token_id=self._previous_token)
            return await self._ask(replace(member, details=details), path, request)
        return answer


def _run_request(request: StartRequest) -> dict[str, Any]:
    """Exactly these twelve keys and no nulls: older pyxxl fails on anything else."""
    run, rules, script = request.run, request.rules, request.script
    if request.replaces:
        strategy = "COVER_EARLY"
    elif rules.may_meet_itself(run.shard_total):
        strategy = "DISCARD_LATER"
    else:
        # A result can come a moment before its executor counts the job as idle.
        strategy = "SERIAL_EXECUTION"
    return {
        "jobId": run.job_id,
        "executorHandler": rules.handler,
        "executorParams": run.fire.params if run.item is None else _as_params(run.item),
        "executorBlockStrategy": strategy,
        "executorTimeout": run.policy.timeout,
        "logId": run.id,
        "logDateTime": run.started_at,
        "glueType": script.language if script else "BEAN",
        "glueSource": script.source if script else "",
        "glueUpdatetime": script.updated_at if script else 0,
        "broadcastIndex": run.shard,
        "broadcastTotal": run.shard_total,
    }


def _as_params(item: str) -> str:
    """An item that is a JSON string arrives without its quotes."""
    return json.decode(item, type=str) if item.startswith('"') else item
