"""Tasks and a pipeline, which a worker serves and the tests import."""

from dataclasses import dataclass
from datetime import date

from jobroll_executor import Executor, Run, Snooze

executor = Executor("sample", grace=0)


@dataclass
class Receipt:
    order: int
    on: date | None


@executor.task
def remind(order: int, on: date | None = None) -> Receipt:
    if order < 0:
        raise KeyError(order)
    return Receipt(order, on)


@executor.task(retries=1, retry_delay=0, process=True)
def stubborn(run: Run) -> str:
    if run.attempt < 3:
        raise Snooze(0)
    if run.attempt == 3:
        raise OSError("The one retry is still there.")
    return "done"


@executor.task
def too_large() -> str:
    return "x" * 2**20


@executor.task
def traced(run: Run) -> str:
    return run.assignment.trace


@executor.task
def relay(order: int) -> int:
    return remind.enqueue(order).result().order


@executor.task
async def relay_async(order: int) -> int:
    return (await (await remind.aenqueue(order)).aresult()).order


@executor.task(process=True)
def relay_in_process(order: int) -> int:
    return relay(order)


@executor.handler(process=True, description="Returns more than an ordinary result may hold.")
def split(count: int, size: int) -> list[str]:
    return ["x" * (size + n) for n in range(count)]


@executor.handler(map_over="split", process=True)
def measure(run: Run) -> int:
    return len(run.item)


@executor.handler(after="measure", process=True)
def join(run: Run):
    sizes = run.results["measure"]
    last = sizes[-1] if sizes else None
    return {"sizes": sizes, "last": last, "root": run.root_params, "parents": list(run.results)}
