"""A pipeline that lists, maps over empty items and adds up. Argument: the map's `retry_lost`."""

import os
import sys

from jobroll_executor import Executor, Run

executor = Executor(os.environ["APP"])


@executor.handler(description="Lists as many numbers as it is told to.")
def numbers(count: int) -> list[int]:
    return list(range(count))


@executor.handler(map_over="numbers", retry_lost=int(sys.argv[1]))
def same(run: Run) -> object:
    return run.item


@executor.handler(after="same")
def total(run: Run) -> object:
    return sum(run.results["same"])


executor.serve()
