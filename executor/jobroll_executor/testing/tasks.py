"""Stands in for the admin's queue, so that a test can see or run what its code enqueues."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from jobroll_executor.errors import AdminError
from jobroll_executor.replies import Attempt, Call
from jobroll_executor.tasks import Producer, Task
from jobroll_executor.testing import running
from jobroll_executor.testing.running import Outcome
from jobroll_executor.wire import Enqueue, NewCall

AnyTask = Task[..., Any]


@dataclasses.dataclass(eq=False)
class CapturedCall:
    id: int
    task: AnyTask
    params: str
    enqueued_at: datetime
    due_at: datetime
    delay: float | None
    priority: int
    expires: float | None
    key: str | None
    state: str = "queued"
    """Then `running`, and `succeeded`, `failed` or `killed`. A snoozed call is `queued` again."""
    outcome: Outcome | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, as the function would get them. Those left at their defaults are absent."""
        return self.task.handler.arguments.by_keyword(self.params)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        due = f" due {self.due_at:%Y-%m-%d %H:%M:%S %Z}" if self.due_at > self.enqueued_at else ""
        key = f" with key {self.key!r}" if self.key else ""
        return f"{self.task.name}({arguments}){key}{due}: {self.state}"


@contextlib.contextmanager
def capture_tasks(*, run: bool = False) -> Iterator["CapturedTasks"]:
    """Keep what any thread of this process enqueues, in place of sending it to the admin.

    With `run=True`, a call that is due is run at once. One that a handler enqueues is run when
    that handler has returned.
    """
    captured, earlier = CapturedTasks(run), Producer.replacement
    Producer.replacement = lambda producer: _Queue(captured, producer.tasks)
    try:
        with running.after_each_run(captured.run_due_if_asked):
            yield captured
    finally:
        Producer.replacement = earlier


class CapturedTasks:
    def __init__(self, run: bool) -> None:
        self.calls: list[CapturedCall] = []
        """Every call in the order of its enqueue, including those that have ended."""
        self._runs_at_once = run
        self._lock = threading.Lock()
        self._waiting: dict[int, CapturedCall] = {}

    def enqueued(self, task: AnyTask, /, *args: Any, **kwargs: Any) -> list[CapturedCall]:
        """The task's calls that have these arguments, whatever their others."""
        wanted = task.handler.arguments.by_name(args, kwargs)
        calls = [call for call in self.calls if call.task.job is task.job]
        return [call for call in calls if _has_arguments(call, dict(wanted))]

    def assert_enqueued(self, task: AnyTask, /, *args: Any, **kwargs: Any) -> CapturedCall:
        """Returns the first call that `enqueued` finds. A failure lists all that were enqueued."""
        __tracebackhide__ = True
        if not (found := self.enqueued(task, *args, **kwargs)):
            raise AssertionError(self._describe(task, args, kwargs, "was not enqueued"))
        return found[0]

    def assert_not_enqueued(self, task: AnyTask, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if self.enqueued(task, *args, **kwargs):
            raise AssertionError(self._describe(task, args, kwargs, "was enqueued"))

    def run_all(self) -> list[Outcome]:
        """Run each waiting call once, delayed or not, and any that they enqueue with no delay."""
        outcomes = [self.run(call) for call in sorted(self._waiting.values(), key=_place_in_queue)]
        return [outcome for outcome in outcomes if outcome] + self._run_due()

    def run(self, call: CapturedCall) -> Outcome | None:
        """Run one call, unless it is no longer waiting. It is not retried if it fails."""
        if not self._take(call, "running"):
            return None
        with running.as_one_run():
            outcome = call.outcome = running.run_handler(
                call.task, call.params, job=call.task.name, run_id=call.id
            )
            if outcome.state == "snoozed":
                # It is never due by itself again, or a snooze of 0 s would loop for ever.
                call.state, self._waiting[call.id] = "queued", call
            else:
                call.state = outcome.state
        return outcome

    def run_due_if_asked(self) -> None:
        if self._runs_at_once and not running.is_in_run():
            with running.as_one_run(then_notify=False):
                self._run_due()

    def add(self, task: AnyTask, new: NewCall) -> CapturedCall:
        now = datetime.now(UTC)
        due_at = now + timedelta(seconds=new.delay or 0)
        if new.run_at:
            due_at = datetime.fromisoformat(new.run_at)
        priority = task.job.get("priority", 0) if new.priority is None else new.priority
        with self._lock:
            if new.key and (same := self.waiting_with_key(task, new.key)):
                return same[0]
            call = CapturedCall(
                len(self.calls) + 1,
                task,
                new.params,
                enqueued_at=now,
                due_at=due_at,
                delay=new.delay,
                priority=priority,
                expires=new.expires,
                key=new.key,
            )
            self.calls.append(call)
            self._waiting[call.id] = call
        return call

    def waiting_with_key(self, task: AnyTask, key: str) -> list[CapturedCall]:
        waiting = list(self._waiting.values())
        return [call for call in waiting if call.task.job is task.job and call.key == key]

    def cancel(self, call: CapturedCall) -> bool:
        return self._take(call, "killed")

    def _take(self, call: CapturedCall, state: str) -> bool:
        with self._lock:
            if was_waiting := self._waiting.pop(call.id, None) is not None:
                call.state = state
        return was_waiting

    def _run_due(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while due := [call for call in list(self._waiting.values()) if _was_due_at_once(call)]:
            outcomes += filter(None, map(self.run, sorted(due, key=_place_in_queue)))
        return outcomes

    def _describe(
        self, task: AnyTask, args: Sequence[Any], kwargs: dict[str, Any], problem: str
    ) -> str:
        wanted = task.handler.arguments.by_name(args, kwargs)
        arguments = ", ".join(f"{name}={value!r}" for name, value in wanted.items())
        listed = "".join(f"\n  {call!r}" for call in self.calls)
        found = f"These calls were:{listed}" if listed else "Nothing was."
        return f"{task.name}({arguments}) {problem}. {found}"


class _Queue:
    """The captured calls, as the queue of one executor's tasks."""

    def __init__(self, captured: CapturedTasks, tasks: dict[str, AnyTask]) -> None:
        self._captured, self._tasks = captured, tasks

    def enqueue(self, batch: Enqueue, body: bytes) -> Sequence[int]:
        task = self._tasks[batch.job["name"]]
        ids = [self._captured.add(task, new).id for new in batch.calls]
        self._captured.run_due_if_asked()
        return ids

    def cancel(self, call_id: int) -> int:
        return self._captured.cancel(self._find(call_id))

    def cancel_key(self, app: str, name: str, key: str) -> int:
        calls = self._captured.waiting_with_key(self._tasks[name], key)
        return sum(map(self._captured.cancel, calls))

    def get(self, call_id: int) -> Call:
        call = self._find(call_id)
        outcome, at = call.outcome, call.enqueued_at
        message = outcome.message if outcome else ""
        done = call.state not in ("queued", "running")
        started_at = at if outcome or call.state == "running" else None
        attempt = Attempt(call.id, call.state, message, "test", started_at, at if done else None)
        return Call(
            id=call.id,
            app=call.task.app,
            job_name=call.task.name,
            params=call.params,
            key=call.key,
            priority=call.priority,
            enqueued_at=at,
            due_at=call.due_at,
            done=done,
            state=call.state,
            message=message,
            attempts=[attempt],
            result=outcome and outcome.result,
        )

    def wait(self, call_id: int, timeout: float | None) -> Call | None:
        """No worker will come, so asking for the result runs the call."""
        self._captured.run(self._find(call_id))
        return call if (call := self.get(call_id)).done else None

    async def wait_async(self, call_id: int, timeout: float | None) -> Call | None:
        return await asyncio.to_thread(self.wait, call_id, timeout)

    def _find(self, call_id: int) -> CapturedCall:
        if not 0 < call_id <= len(self._captured.calls):
            raise AdminError(f"There is no call {call_id}.", 404)
        return self._captured.calls[call_id - 1]


def _has_arguments(call: CapturedCall, wanted: dict[str, Any]) -> bool:
    given = call.task.handler.arguments.defaults() | call.arguments
    return all(name in given and given[name] == value for name, value in wanted.items())


def _was_due_at_once(call: CapturedCall) -> bool:
    return call.due_at <= call.enqueued_at and not call.outcome


def _place_in_queue(call: CapturedCall) -> tuple[bool, int, datetime]:
    is_due = _was_due_at_once(call)
    return not is_due, -call.priority if is_due else 0, call.due_at
