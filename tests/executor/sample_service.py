"""A FastAPI service with the libraries that teams use, and nothing written around Jobroll.

Tests start it under uvicorn and under `jobroll worker`. It writes its files to the current folder.
"""

import atexit
import logging
import logging.handlers
import multiprocessing
import os
import queue
import random
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

import numpy.random
import sentry_sdk
from fastapi import FastAPI
from loguru import logger
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.integrations.loguru import LoguruIntegration
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from jobroll_executor import Executor

# With these, Sentry also makes an event of every error that is logged.
sentry_sdk.init(integrations=[LoggingIntegration(event_level=logging.ERROR), LoguruIntegration()])
sentry_sdk.set_tag("team", "shop")

spans = Path("spans").open("a")  # noqa: SIM115
exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(None) + "\n")
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))

audit = logging.getLogger("audit")
audit.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler("buffered")))
listener = logging.handlers.QueueListener(queue.Queue(), logging.FileHandler("queued"))
audit.addHandler(logging.handlers.QueueHandler(listener.queue))
listener.start()
audit.warning("imported")
atexit.register(Path("worker-exited").touch)
journal = Path("journal").open("a")  # noqa: SIM115
journal.write("imported\n")

generators = numpy.random, numpy.random.default_rng(), random, random.Random()
engine = create_async_engine("sqlite+aiosqlite:///shop.db", pool_size=1, max_overflow=0)
opened_by = []


@asynccontextmanager
async def resources():
    opened_by.append(os.getpid())
    yield
    await engine.dispose()


executor = Executor(os.environ["APP"], lifespan=resources, grace=0)


@asynccontextmanager
async def lifespan(app):
    async with executor:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/orders")
@executor.handler
async def count_orders():
    async with engine.connect() as connection:
        logger.info("counting")
        with trace.get_tracer("shop").start_as_current_span("query"):
            return await connection.scalar(text("SELECT 42"))


@executor.handler
@executor.handler("fail_in_process", process=True)
def fail(run):
    logger.info("about to fail in run {}", run.id)
    raise KeyError("CHF")


@executor.handler
async def fail_async(run):
    fail(run)


@executor.handler
def poll(run):
    print("started")
    while not run.cancelled:
        time.sleep(0.01)


@executor.handler(process=True)
def crash():
    os._exit(3)


@executor.handler
@executor.handler("use_pool_in_process", process=True)
def use_pool():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, [600])  # Leaving the block must terminate this one.
        return sum(pool.map(abs, [-1, -2]))


@executor.handler(process=True)
def leave_work_behind():
    audit.warning("from the run")
    journal.write("from the run\n")
    atexit.register(Path("run-exited").touch)
    threading.Timer(0.1, Path("thread-finished").touch).start()
    return opened_by == [os.getpid()]


@executor.handler(process=True)
def draw():
    return [generator.random() for generator in generators]
