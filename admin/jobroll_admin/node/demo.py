"""The example executors that `jobroll admin --demo` starts: ordinary workers, with jobs in code."""

import asyncio
import logging
import multiprocessing
import os
import random
import time
from multiprocessing.process import BaseProcess

from jobroll_admin.config import Settings
from jobroll_admin.node.links import STOP_SECONDS, Links, terminate_self
from jobroll_executor.credentials import Credentials

WORKERS = 2

log = logging.getLogger("demo")


class Demo:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._spawn = multiprocessing.get_context("spawn")
        self._stop_pipe, self._stop_pipe_held = self._spawn.Pipe(duplex=False)
        self._workers: list[BaseProcess] = []

    def start(self) -> list[str]:
        for number in range(1, WORKERS + 1):
            links = Links(self._settings, self._stop_pipe)
            self._workers.append(self._spawn.Process(target=_work, args=(links, number)))
            self._workers[-1].start()
        pids = " and ".join(str(worker.pid) for worker in self._workers)
        return [
            f"The demo's executors are processes {pids}: stop one and watch it leave the console.",
            f"For the CLI and your own workers: export JOBROLL_DATA_DIR={self._settings.data_dir}",
        ]

    def stop(self) -> None:
        """Before the admin stops, so that they can deregister."""
        self._stop_pipe_held.close()
        for worker in self._workers:
            worker.join(STOP_SECONDS)


def _work(links: Links, number: int) -> None:
    links.attach(terminate_self)
    os.environ["JOBROLL_STATE_DIR"] = str(links.settings.data_dir / "workers")
    from jobroll_executor import Executor, Run

    credentials = Credentials.read(links.settings.data_dir)
    assert credentials
    executor = Executor(
        "billing",
        admin=credentials.admin_url,
        token=credentials.access_token,
        metadata={"name": f"billing-{number}"},
        grace=1,
    )

    @executor.handler("send-receipts", every=2, description="A quick job, every two seconds.")
    def send_receipts() -> str:
        return f"Sent {random.randint(1, 40)} receipts."

    @executor.handler("fetch-rates", every=15, retries=1, description="Fails now and then.")
    async def fetch_rates() -> str:
        await asyncio.sleep(0.3)
        rates = {"EUR": 1.08, "GBP": 1.27, "JPY": 0.0067}
        currency = random.choice([*rates, "CHF"])
        log.info("Looking up %s.", currency)
        return f"1 {currency} is {rates[currency]} USD."

    @executor.handler("build-invoices", cron="* * * * *", shards=2, description="Two shards.")
    def build_invoices(run: Run) -> str:
        batches = 8
        for batch in range(1, batches + 1):
            if run.cancelled:
                break
            time.sleep(0.5)
            log.info("Shard %d built batch %d.", run.shard_index, batch)
            run.progress(batch, batches)
        return f"Built the invoices for {run.scheduled_at:%H:%M}."

    @executor.handler("mail-invoices", after=["build-invoices"], description="After both shards.")
    def mail_invoices(run: Run) -> str:
        return f"Mailed the invoices for {run.scheduled_at:%H:%M}."

    executor.serve()
