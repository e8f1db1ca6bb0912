"""Jobroll with its defaults. The variable KIND says whether the task is `def` or `async def`."""

import os
import sys

from bench.queues.common import produce, recorder
from jobroll_executor import Executor

executor, ran = Executor(os.environ["APP"]), recorder()


def plain(number: int) -> int:
    return ran(number)


async def coroutine(number: int) -> int:
    return ran(number)


echo = executor.task(coroutine if os.environ["KIND"] == "async def" else plain)

if sys.argv[1] == "work":
    executor.serve()
else:
    produce(echo.enqueue, lambda numbers: echo.enqueue_many({"number": n} for n in numbers))
