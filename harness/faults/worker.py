"""A real Jobroll executor that keeps a journal: `worker JOURNAL NAME APP PORT [pull] [small]`."""

import sys

from harness.faults.journal import ITEMS, LIST, Journal
from jobroll_executor import Executor, Run


def main(path, name, app, port, *habits):
    journal = Journal(path, name)
    where = {"pull": True} if "pull" in habits else {"port": int(port)}
    executor = Executor(app, concurrency=2 if "small" in habits else 1000, **where)

    @executor.handler
    async def work(run: Run):
        outcome, message = await journal.perform(run.id, run.params)
        if outcome == "failed":
            raise RuntimeError(message)
        return [message] * ITEMS if run.params == LIST else message

    executor.serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
