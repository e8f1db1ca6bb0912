"""One real Python executor with an empty handler, beside pyxxl."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from statistics import median

from msgspec import json

from bench.admin import HANDLER
from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.measures.fires import add_jobs_due_together, seconds_until_stored
from bench.net import Client, serve
from bench.options import Figures, Options
from bench.output import say
from bench.processes import Program, Usage, output_of
from bench.stubs import OK, accepted, new_app
from bench.timing import each
from harness.waiting import free_port

_SCRIPTS = Path(__file__).parent.parent / "workers"
_KINDS = ("def", "async def")
_JOBS_AT_ONCE = 30
_TIME_IMPORT = (
    "import time; began = time.perf_counter(); from jobroll_executor import Executor; "
    "print(time.perf_counter() - began)"
)


async def worker(admin: Jobroll, options: Options) -> Figures:
    executors = {"Jobroll": [sys.executable, str(_SCRIPTS / "with_jobroll.py")]}
    try:
        await output_of([options.pyxxl_python, "-c", "import pyxxl"], {}, admin.folder)
        executors["pyxxl"] = [options.pyxxl_python, str(_SCRIPTS / "with_pyxxl.py")]
    except BenchError:
        say("  pyxxl is left out: give --pyxxl-python an interpreter that has it")

    ahead = [*executors["Jobroll"], "def"]
    label = "one executor under the admin, def, with retry_lost: Jobroll runs a second"
    figures = {label: await _under_the_admin(admin, ahead, options, retry_lost=1)}
    for setting, measure in (("admin", _under_the_admin), ("stub", _under_a_stub)):
        for kind in _KINDS:
            label = f"one executor under the {setting}, {kind}"
            rates = {
                name: await measure(admin, [*run, kind], options) for name, run in executors.items()
            }
            figures |= {f"{label}: {name} runs a second": rate for name, rate in rates.items()}
            if "pyxxl" in rates:
                figures[f"{label}: Jobroll / pyxxl"] = rates["Jobroll"] / rates["pyxxl"]
    return figures


async def pull(admin: Jobroll, options: Options) -> Figures:
    command = [sys.executable, str(_SCRIPTS / "with_jobroll.py"), "def"]
    return {
        f"one executor, {mode}: runs a second": await _under_the_admin(admin, run, options)
        for mode, run in (("push", command), ("pull", [*command, "pull"]))
    }


async def footprint(admin: Jobroll, options: Options) -> Figures:
    timed = [sys.executable, "-c", _TIME_IMPORT]
    imports = [float(await output_of(timed, {}, admin.folder)) for _ in range(5)]
    command = [sys.executable, str(_SCRIPTS / "with_jobroll.py"), "def"]
    async with joined(admin, command, new_app()) as program:
        await asyncio.sleep(1)
        memory = Usage([program.pid]).rss_mb()
    return {"executor import, median ms": median(imports) * 1000, "executor idle RSS, MB": memory}


async def _under_the_admin(
    admin: Jobroll, command: list[str], options: Options, **fields: int
) -> float:
    """Runs a second through a backlog, each executor speaking its own protocol."""
    app, runs = new_app(), options.size // 2
    async with joined(admin, command, app):
        due = await add_jobs_due_together(admin, app, runs, **fields)
        return runs / await seconds_until_stored(admin, app, runs, due)


async def _under_a_stub(admin: Jobroll, command: list[str], options: Options) -> float:
    """Runs a second when the admin costs next to nothing, over XXL-JOB's protocol."""
    addresses: list[str] = []
    results: dict[int, asyncio.Future[int]] = {}

    def answer(path: bytes, body: bytes) -> bytes:
        if path == b"/api/registry":
            addresses.append(json.decode(body)["registryValue"])
        elif path == b"/api/callback":
            for result in json.decode(body):
                results.pop(result["logId"]).set_result(result["handleCode"])
        return OK

    async def registered() -> bool:
        return bool(addresses)

    async def run(job: int, run_id: int) -> None:
        result = results[run_id] = asyncio.get_running_loop().create_future()
        request = client.prepare("POST", "/run", _assignment(job, run_id))
        if not await accepted(client, request) or await result != 200:
            raise BenchError(f"a run did not succeed on {Path(command[1]).name}")

    async with serve(answer) as url, _start(admin, command, new_app(), url) as program:
        await program.wait_for("the executor registered", registered)
        with Client(addresses[0], {"XXL-JOB-ACCESS-TOKEN": admin.token}) as client:
            return await _closed_loop(run, options.size // 2)


async def _closed_loop(run: Callable[[int, int], Awaitable[None]], runs: int) -> float:
    """Runs a second, when each job's next run is sent as soon as its last has been reported."""
    ids = count(1)

    async def one_job(job: int) -> None:
        while (run_id := next(ids)) <= runs:
            await run(job, run_id)

    began = time.perf_counter()
    await each(range(1, _JOBS_AT_ONCE + 1), one_job, _JOBS_AT_ONCE)
    return runs / (time.perf_counter() - began)


def _assignment(job: int, run_id: int) -> dict[str, object]:
    return {
        "jobId": job,
        "logId": run_id,
        "logDateTime": int(time.time() * 1000),
        "executorHandler": HANDLER,
        "executorParams": "",
        "executorBlockStrategy": "SERIAL_EXECUTION",
        "executorTimeout": 0,
        "glueType": "BEAN",
        "glueSource": "",
        "glueUpdatetime": 0,
        "broadcastIndex": 0,
        "broadcastTotal": 1,
    }


def _start(admin: Jobroll, command: list[str], app: str, admin_url: str) -> Program:
    folder = admin.folder / app
    folder.mkdir()
    env = {"JOBROLL_ADMIN_URL": admin_url, "APP": app, "PORT": str(free_port())}
    return Program(command, {**admin.env, **env}, folder)


@asynccontextmanager
async def joined(admin: Jobroll, command: list[str], app: str) -> AsyncIterator[Program]:
    async def listed() -> object:
        return (await admin.api.call("GET", f"/executors?app={app}"))["items"]

    async with _start(admin, command, app, admin.urls[0]) as program:
        await program.wait_for("the executor joined", listed)
        yield program
