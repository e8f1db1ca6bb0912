"""The calls that an XXL-JOB admin makes, and its block strategies.

That admin leaves overlap to the executor, so each job has a queue here: one run with the runner,
and the others waiting behind it.
"""

import json
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from jobroll_executor.wire import LOG_HEAD, Assignment, Reply, Result, Script
from jobroll_executor.worker.launcher import Launcher
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.runner import AcceptedRun, Runner, StopOutcome
from jobroll_executor.worker.seen import REMEMBERED
from jobroll_executor.worker.xxl.logs import Logs

MAX_OPEN = 10_000

_OK = Reply(200)
_Int64 = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _JobRequest(msgspec.Struct, rename="camel"):
    job_id: _Int64


class _RunRequest(_JobRequest, rename="camel"):
    log_id: _Int64
    log_date_time: _Int64 = 0
    executor_handler: str | None = None
    executor_params: str | None = None
    executor_block_strategy: str | None = None
    executor_timeout: int = 0
    glue_type: str | None = None
    glue_source: str | None = None
    glue_updatetime: int = 0
    broadcast_index: int = 0
    broadcast_total: int = 1

    def assignment(self) -> Assignment:
        script = None
        if self.glue_type not in (None, "BEAN"):
            script = Script(self.glue_type or "", self.glue_source or "", self.glue_updatetime)
        return Assignment(
            id=self.log_id,
            claim=0,
            job_id=self.job_id,
            handler=(self.executor_handler or "").strip(),
            scheduled_at=self.log_date_time,
            params=self.executor_params or "",
            timezone="",  # The admin does not say, so this machine's stands in.
            shard_index=self.broadcast_index,
            shard_total=max(1, self.broadcast_total),
            timeout=max(0, self.executor_timeout),
            script=script,
        )


class _LogRequest(msgspec.Struct, rename="camel"):
    log_id: _Int64
    from_line_num: int = 1


@dataclass
class _JobQueue:
    current: AcceptedRun
    waiting: deque[Assignment] = field(default_factory=deque)


class Routes:
    def __init__(self, runner: Runner, launcher: Launcher, outbox: Outbox, logs: Logs) -> None:
        self._runner = runner
        self._launcher = launcher
        self._outbox = outbox
        self._logs = logs
        self._queues: dict[int, _JobQueue] = {}
        self._open: dict[int, AcceptedRun | None] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()

    def by_path(self) -> dict[str, Callable[[bytes], object]]:
        return {
            "/run": self._run,
            "/trigger": self._run,
            "/beat": self._beat,
            "/idleBeat": self._idle_beat,
            "/kill": self._kill,
            "/log": self._log,
        }

    def leave(self) -> None:
        """Fail the waiting runs, so that the admin's retries send them elsewhere."""
        for queue in self._queues.values():
            self._drop_waiting(queue, "failed", "The worker shut down.")

    def _beat(self, body: bytes) -> Reply:
        return Reply(500, "The executor is shutting down.") if self._runner.leaving else _OK

    def _idle_beat(self, body: bytes) -> Reply:
        job_id = msgspec.json.decode(body, type=_JobRequest).job_id
        if any(accepted.run.job_id == job_id for accepted in self._runner.accepted()):
            return Reply(500, "The job is running or queued here.")
        return _OK

    def _run(self, body: bytes) -> Reply:
        request = msgspec.json.decode(body, type=_RunRequest)
        # The admin's client resends after a dropped connection, and a refusal would fail the run.
        if request.log_id in self._seen or request.log_id in self._open:
            return _OK
        assignment, queue = request.assignment(), self._queues.get(request.job_id)
        if refusal := self._launcher.why_unsupported(assignment) or self._why_no_room():
            return Reply(500, refusal)
        if queue and request.executor_block_strategy == "DISCARD_LATER":
            return Reply(500, "Discarded: the job is already running here (Discard Later).")
        self._seen[assignment.id] = self._open[assignment.id] = None
        if len(self._seen) > REMEMBERED:
            self._seen.popitem(last=False)
        if queue is None:
            self._queues[assignment.job_id] = _JobQueue(self._start(assignment))
        elif request.executor_block_strategy == "COVER_EARLY":
            self._kill_all(queue, f"Replaced by run {assignment.id} (Cover Early).", assignment)
        else:
            queue.waiting.append(assignment)
        return _OK

    def _why_no_room(self) -> str | None:
        if self._runner.leaving:
            return "The executor is shutting down."
        if len(self._open) >= MAX_OPEN or self._outbox.full:
            return "The executor is full."
        return None

    def _kill(self, body: bytes) -> Reply:
        if queue := self._queues.get(msgspec.json.decode(body, type=_JobRequest).job_id):
            self._kill_all(queue, "Killed.")
        return _OK

    def _log(self, body: bytes) -> bytes:
        request = msgspec.json.decode(body, type=_LogRequest)
        ended = request.log_id not in self._open
        if ended:
            text = self._logs.read(request.log_id)
            lines = text.removesuffix("\n").split("\n") if text else []
        else:
            # A line is read only once, so neither half a line nor the changing tail is shown yet.
            accepted = self._open[request.log_id]
            lines = accepted.log.text()[:LOG_HEAD].split("\n")[:-1] if accepted else []
        first = max(1, request.from_line_num)
        page = {
            "fromLineNum": first,
            "toLineNum": len(lines),
            "logContent": "".join(f"{line}\n" for line in lines[first - 1 :]),
            "isEnd": ended,
        }
        # Escaped to ASCII, because 2.2.0 decodes replies in its platform's charset.
        return json.dumps({"code": 200, "msg": None, "content": page, "data": page}).encode()

    def _start(self, assignment: Assignment) -> AcceptedRun:
        accepted = self._open[assignment.id] = self._runner.enqueue(assignment, self._on_end)
        return accepted

    def _on_end(self, accepted: AcceptedRun) -> None:
        del self._open[accepted.run.id]
        self._logs.keep(accepted.run.id, accepted.log.text())
        queue = self._queues[accepted.run.job_id]
        if queue.waiting:
            queue.current = self._start(queue.waiting.popleft())
        else:
            del self._queues[accepted.run.job_id]

    def _kill_all(self, queue: _JobQueue, reason: str, successor: Assignment | None = None) -> None:
        self._drop_waiting(queue, "killed", reason)
        if successor:
            queue.waiting.append(successor)
        self._runner.stop(queue.current.assignment.key, "killed", reason)

    def _drop_waiting(self, queue: _JobQueue, outcome: StopOutcome, reason: str) -> None:
        while queue.waiting:
            run_id = queue.waiting.popleft().id
            del self._open[run_id]
            self._outbox.add(Result(run_id, outcome, f"{reason} It had not started."))
