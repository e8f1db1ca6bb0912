"""The example executors that `jobroll admin --demo` starts: ordinary workers, with jobs in code."""

import asyncio
import logging
import multiprocessing
import os
import random
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from multiprocessing.process import BaseProcess

from jobroll_admin.config import Settings
from jobroll_admin.node.links import STOP_SECONDS, Links, terminate_self
from jobroll_executor import Executor, JobrollError, Pool, Run
from jobroll_executor.credentials import Credentials

WORKERS = 2
PIPELINE_DAYS = 30
BACKFILL_TRIES = 120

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
    folder = links.settings.data_dir
    credentials = Credentials.read(folder)
    assert credentials
    os.environ |= {
        "JOBROLL_ADMIN_URL": credentials.admin_url,
        "JOBROLL_ACCESS_TOKEN": credentials.access_token,
        "JOBROLL_STATE_DIR": str(folder / "workers"),
        "SALES_FOLDER": str(folder / "sales"),
    }
    logging.getLogger("jobroll").addFilter(_without_traceback)
    from jobroll_admin.node.demo_pipeline import executor as sales

    sales.configure(grace=1, metadata={"name": f"sales-{number}"})
    with sales:
        if number == 1:
            threading.Thread(target=_backfill, args=[credentials], daemon=True).start()
        _billing(number).serve()


def _without_traceback(record: logging.LogRecord) -> bool:
    """Some jobs are meant to fail. Their tracebacks would bury the URL and the password."""
    if record.exc_info and record.msg.startswith("Run "):
        record.msg += " Its traceback is in the console."
        record.exc_info = record.exc_text = None
    return True


def _backfill(credentials: Credentials) -> None:
    """Give a new demo's pipeline a month of history."""
    from jobroll_executor.client import Client

    job, now = "sales/list_files", datetime.now(UTC)
    with Client(token=credentials.api_token) as client:
        for _ in range(BACKFILL_TRIES):
            # On a busy machine, the worker may not have declared the job yet.
            with suppress(JobrollError):
                if not any(client.list_runs(job, limit=1)):
                    client.backfill(job, now - timedelta(days=PIPELINE_DAYS), now, parallel=4)
                return
            time.sleep(1)


def _billing(number: int) -> Executor:
    executor = Executor("billing", metadata={"name": f"billing-{number}"}, grace=1)
    mail = Pool("mail", concurrency=4, rate="5/s")

    @executor.task("send-receipt", pool=mail, description="A task: take-orders enqueues it.")
    def send_receipt(order: int) -> str:
        return f"Sent the receipt for order {order}."

    @executor.handler("take-orders", every=2, description="A quick job, every two seconds.")
    def take_orders() -> str:
        order = random.randint(1000, 9999)
        send_receipt.using(key=f"order-{order}").enqueue(order)
        return f"Took order {order}."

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

    return executor
