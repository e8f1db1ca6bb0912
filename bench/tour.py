"""Once through what people and executors do to jobs and runs, so that its SQL gets issued."""

import asyncio
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from bench.jobroll import Jobroll
from bench.measures.worker import joined
from bench.net import Client, serve
from bench.past import BUSIEST
from bench.stubs import FLAKY, OK, Fleet, new_app
from bench.timing import until

_WORKER = [sys.executable, str(Path(__file__).parent / "workers" / "with_logs.py")]


async def tour(admin: Jobroll, console: Client) -> None:
    """The busiest job moves to each executor's app in turn, so what fires has a long history."""
    fleet = await Fleet.start(admin, size=2)
    await admin.api.call("PATCH", f"/jobs/{BUSIEST}", {"app": fleet.app, "retries": 1})
    await _alert(admin)
    await _fire_a_family(admin, console, fleet.app)
    await _edit(admin, fleet.app)
    for mode in ("push", "pull"):
        app = new_app()
        async with joined(admin, [*_WORKER, mode], app):
            await admin.api.call("PATCH", f"/jobs/{BUSIEST}", {"app": app, "retries": 0})
            await _control_runs(admin, console)
            orphan = await _trigger(admin, params="600")
            await _until_run(admin, orphan, "running")
        await _until_run(admin, orphan, "lost", "killed", "failed")
        # With no executor left, this one starves.
        await admin.api.call("POST", f"/runs/{await _trigger(admin)}/kill")


async def _alert(admin: Jobroll) -> None:
    told = asyncio.Event()

    def answer(path: bytes, body: bytes) -> bytes:
        told.set()
        return OK

    url = await admin.cleanup.enter_async_context(serve(answer))
    channel = {"name": new_app(), "url": url.replace("http", "json")}
    await admin.api.call("POST", "/channels", channel)
    await admin.api.call("PATCH", f"/jobs/{BUSIEST}", {"notify": [channel["name"]], "retries": 0})
    await _trigger(admin, params=FLAKY)
    await told.wait()
    await _until_run(admin, await _trigger(admin, params=FLAKY), "succeeded")


async def _fire_a_family(admin: Jobroll, console: Client, app: str) -> None:
    left, right = await admin.add_jobs(
        app, [{"after": [BUSIEST], "shards": 2}, {"after": [BUSIEST], "route": "broadcast"}]
    )
    [last] = await admin.add_jobs(app, [{"after": [left, right], "params": FLAKY, "retries": 1}])
    await admin.api.call("PATCH", f"/jobs/{BUSIEST}", {"every": 2})
    await until("a fire", lambda: _found(admin, f"/runs?job={last}&state=succeeded"), every=0.5)
    await admin.api.call("POST", f"/jobs/{BUSIEST}/pause")
    for path in (f"/jobs/{last}", f"/jobs/{BUSIEST}", f"/jobs?app={app}"):
        await console.get(path)
    for job in (last, left, right):
        await admin.api.call("DELETE", f"/jobs/{job}")

    start = datetime.now(UTC) - timedelta(days=1)
    period = {"start": start, "end": start + timedelta(seconds=6)}
    filled = await admin.api.call("POST", f"/jobs/{BUSIEST}/backfill", period)
    await _until_run(admin, filled["runs"][-1], "succeeded")
    await _until_run(admin, await _trigger(admin, scheduled_at=start), "succeeded")
    await admin.api.call("PATCH", f"/jobs/{BUSIEST}", {"every": None})
    await admin.api.call("POST", f"/jobs/{BUSIEST}/resume")


async def _edit(admin: Jobroll, app: str) -> None:
    call = admin.api.call
    [job] = (await call("GET", f"/export?app={app}"))["jobs"]
    await call("POST", "/apply", [{**job, "owner": app}, {**job, "name": "copy"}])
    [executor, _] = await _found(admin, f"/executors?app={app}")
    for action in ("drain", "resume"):
        await call("POST", f"/executors/{executor['id']}/{action}")
    await call("PUT", f"/apps/{app}-listed", {"addresses": [executor["address"]]})
    await call("DELETE", f"/apps/{app}-listed")


async def _control_runs(admin: Jobroll, console: Client) -> None:
    call = admin.api.call
    slow, waiting = await _trigger(admin, params="600"), await _trigger(admin, params="fail")
    await _until_run(admin, slow, "running")
    for path in ("/", "/executors", f"/runs/{slow}", "/runs?state=open"):
        await console.get(path)
    await call("POST", f"/runs/{slow}/kill")
    await _until_run(admin, waiting, "failed")
    [again] = (await call("POST", f"/runs/{waiting}/rerun"))["runs"]
    await _until_run(admin, again, "failed")
    for part in ("log", "outcome"):
        await call("GET", f"/runs/{waiting}/{part}")

    await call("PATCH", f"/jobs/{BUSIEST}", {"overlap": "replace", "timeout": 2})
    await _trigger(admin, params="600")
    await _until_run(admin, await _trigger(admin, params="600"), "timed_out")
    await call("PATCH", f"/jobs/{BUSIEST}", {"overlap": "queue", "timeout": 0})


async def _trigger(admin: Jobroll, **body: object) -> int:
    headers = {"Authorization": f"Bearer {admin.env['JOBROLL_API_TOKEN']}"}
    with Client(admin.api.url, {**headers, "Idempotency-Key": new_app()}) as api:
        run: int = (await api.call("POST", f"/jobs/{BUSIEST}/trigger", body))["runs"][0]
    return run


async def _until_run(admin: Jobroll, run: int, *states: str) -> None:
    async def reached() -> bool:
        return (await admin.api.call("GET", f"/runs/{run}"))["state"] in states

    await until(f"run {run} to be {' or '.join(states)}", reached, every=0.2)


async def _found(admin: Jobroll, path: str) -> Any:
    return (await admin.api.call("GET", path))["items"]
