"""An executor whose handler sleeps for its params, in seconds.

Its arguments are its slots, then optionally "pull". It writes each run's job, start and end to
the file `sleeps`.
"""

import os
import sys
import time

from jobroll_executor import Executor, Run

executor = Executor(os.environ["APP"], concurrency=int(sys.argv[1]), pull="pull" in sys.argv)
journal = os.open("sleeps", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@executor.handler("empty")
def sleep(run: Run) -> None:
    began = time.time()
    time.sleep(float(run.params))
    os.write(journal, f"{run.job_id} {began} {time.time()}\n".encode())


executor.serve()
