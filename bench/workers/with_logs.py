"""An executor that declares a job, logs and reports progress. With "pull" it fetches its work."""

import asyncio
import os
import sys

from jobroll_executor import Executor, Run

executor = Executor(os.environ["APP"], pull="pull" in sys.argv, grace=0)


@executor.handler("empty", every=3600)
async def work(run: Run) -> None:
    """Its params are the seconds to take. Any others make it fail."""
    print("Working.")
    run.progress(1, 2)
    await asyncio.sleep(float(run.params or 0))


executor.serve()
