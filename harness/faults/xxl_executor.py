"""An XXL-JOB executor that keeps a journal: `xxl_executor JOURNAL NAME APP PORT [HABIT...]`.

Like the real ones, it runs whatever it is sent, as often as it is sent. Its bad habits:

    silent     accepts every call and never answers
    mute       runs it, but never answers
    slow       runs it, and answers after the admin has given up
    sluggish   takes a while over each answer, until the journal is released
    garbage    runs it, and answers every call with nonsense
    forgetful  acknowledges it, and never runs it
    early      reports the result before acknowledging
    twice      reports the result, and then the opposite
    ghost      sends one more heartbeat after deregistering
    unlisted   never registers, so its address must be entered by hand
"""

import asyncio
import os
import signal
import sys
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web

from harness.faults.journal import Journal

CODES = {"succeeded": 200, "failed": 500}
SLOW_SECONDS = 6
SLUGGISH_SECONDS = 0.2
# As in Java.
CALL_SECONDS = 3
BATCH = 50


class XxlExecutor:
    def __init__(self, path, name, app, port, *habits):
        self.journal, self.port, self.habits = Journal(path, name), int(port), habits
        self.registration = {
            "registryGroup": "EXECUTOR",
            "registryKey": app,
            "registryValue": f"http://127.0.0.1:{port}/",
        }
        self.admins = os.environ["JOBROLL_ADMIN_URL"].split(",")
        self.busy = Counter()
        self.tasks = set()
        self.results = asyncio.Queue()
        self.leaving = asyncio.Event()

    async def serve(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.leaving.set)
        self.http = aiohttp.ClientSession(
            headers={"XXL-JOB-ACCESS-TOKEN": os.environ["JOBROLL_ACCESS_TOKEN"]},
            timeout=aiohttp.ClientTimeout(CALL_SECONDS),
        )
        server = web.ServerRunner(web.Server(self.answer, access_log=None), shutdown_timeout=0.5)
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", self.port, backlog=1024).start()
        reporting = asyncio.create_task(self.keep_reporting())
        await (self.leaving.wait() if "unlisted" in self.habits else self.stay_registered())
        await self.finish()
        await server.cleanup()
        await self.finish()
        reporting.cancel()
        await self.http.close()

    async def stay_registered(self):
        while not self.leaving.is_set():
            await self.call("registry", self.registration)
            with suppress(TimeoutError):
                pause = float(os.environ["JOBROLL_HEARTBEAT_SECONDS"])
                await asyncio.wait_for(self.leaving.wait(), pause)
        await self.call("registryRemove", self.registration)
        if "ghost" in self.habits:
            await self.call("registry", self.registration)

    async def finish(self):
        await asyncio.gather(*self.tasks)

    async def answer(self, request):
        body = await request.json()
        if "silent" in self.habits:
            await asyncio.Future()
        if request.path == "/run" and "forgetful" not in self.habits:
            await self.accept(body["logId"], body["jobId"], body["executorParams"])
        if "garbage" in self.habits:
            return web.Response(body=b"<html>\xff\x00 Bad gateway")
        busy = request.path == "/idleBeat" and self.busy[body["jobId"]]
        return web.json_response({"code": 500 if busy else 200})

    async def accept(self, run_id, job_id, params):
        task = asyncio.create_task(self.run(run_id, job_id, params))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        if "early" in self.habits:
            await asyncio.shield(task)
        if "slow" in self.habits:
            await asyncio.sleep(SLOW_SECONDS)
        if "sluggish" in self.habits and not self.journal.is_released:
            await asyncio.sleep(SLUGGISH_SECONDS)
        if "mute" in self.habits:
            await asyncio.Future()

    async def run(self, run_id, job_id, params):
        self.busy[job_id] += 1
        outcome, message = await self.journal.perform(run_id, params)
        self.busy[job_id] -= 1
        await self.report(run_id, CODES[outcome], message)
        self.journal.note("acked", run_id)
        if "twice" in self.habits:
            await self.report(run_id, 500 if outcome == "succeeded" else 200, "second thoughts")

    async def report(self, run_id, code, message):
        acked = asyncio.Event()
        self.results.put_nowait(
            ({"logId": run_id, "handleCode": code, "handleMsg": message}, acked)
        )
        await acked.wait()

    async def keep_reporting(self):
        while True:
            batch = [await self.results.get()]
            batch += [
                self.results.get_nowait() for _ in range(min(self.results.qsize(), BATCH - 1))
            ]
            while not await self.call("callback", [result for result, _ in batch]):
                await asyncio.sleep(0.2)
            for _, acked in batch:
                acked.set()

    async def call(self, name, body):
        """Each admin in turn, until one accepts."""
        for admin in self.admins:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.http.post(f"{admin}/api/{name}", json=body) as reply:
                    if reply.ok and (await reply.json())["code"] == 200:
                        return True
        return False


if __name__ == "__main__":
    asyncio.run(XxlExecutor(*sys.argv[1:]).serve())
