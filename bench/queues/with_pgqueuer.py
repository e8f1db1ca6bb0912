"""PgQueuer on asyncpg and uvloop, taking batches of 100. It stores no result."""

import os
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager

from bench.queues.common import produce, recorder

loop, ran = uvloop.new_event_loop(), recorder()
run = loop.run_until_complete


async def connect() -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(os.environ["JOBROLL_DATABASE_URL"])))


async def work() -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("echo")
    async def echo(job: Job) -> None:
        ran(int(job.payload))

    await manager.run(batch_size=100)


def enqueue_many(numbers: range) -> None:
    count = len(numbers)
    run(queries.enqueue(["echo"] * count, [b"%d" % n for n in numbers], [0] * count))


queries = run(connect())
if sys.argv[1] == "single":
    run(queries.install())
if sys.argv[1] == "work":
    run(work())
else:
    produce(lambda number: run(queries.enqueue("echo", b"%d" % number)), enqueue_many)
