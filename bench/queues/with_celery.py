"""Celery on Redis, in two processes, storing results."""

import os
import sys

from celery import Celery

from bench.queues.common import produce, recorder

app, ran = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"]), recorder()


@app.task(name="echo")
def echo(number: int) -> int:
    return ran(number)


if sys.argv[1] == "work":
    app.worker_main(["worker", "--concurrency=2", "--loglevel=error"])
else:
    produce(echo.delay)
