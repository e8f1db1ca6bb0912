"""Dramatiq on Redis, in two processes, storing results."""

import os
import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

from bench.queues.common import produce, recorder

broker, ran = RedisBroker(url=os.environ["REDIS_URL"]), recorder()
broker.add_middleware(Results(backend=RedisBackend(url=os.environ["REDIS_URL"])))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def echo(number: int) -> int:
    return ran(number)


if __name__ == "__main__":
    if sys.argv[1] == "work":
        os.execv(
            sys.executable,
            [sys.executable, "-m", "dramatiq", "bench.queues.with_dramatiq", "-p", "2"],
        )
    produce(echo.send)
