"""The worker that tests start as a process. SAMPLE holds the Executor's arguments as JSON."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from jobroll_executor import Executor
from jobroll_executor.handlers import execution

# The worker's other modules read this when they are imported, which is at the start.
execution.NOTICE_SECONDS = float(os.environ.get("NOTICE_SECONDS", execution.NOTICE_SECONDS))
executor = Executor(**json.loads(os.environ["SAMPLE"]))


@executor.handler
def until_file(run):
    print("waiting")
    while not (Path(run.params).exists() or run.cancelled):
        time.sleep(0.02)
    print("released")
    return "done"


@executor.handler
def stuck():
    print("waiting")
    time.sleep(600)


@executor.handler(process=True)
def ignores_sigterm():
    """Starts a grandchild process that ignores SIGTERM."""
    os.system("trap '' TERM; sleep 600 & echo grandchild $! is waiting; wait")


@executor.handler(process=True)
def crash():
    print("about to crash")
    os.kill(os.getpid(), signal.SIGKILL)


@executor.handler(process=True)
def isolated(run, word: str):
    logging.info("logged %s", word)
    subprocess.run(["echo", "from a subprocess"], stdout=sys.stdout, check=True)
    sys.stdout.buffer.write(b"bytes \xff\n")
    run.progress(1, 2)
    return os.getpid()


@executor.handler(process=True)
def signalled(run):
    os.kill(os.getpid(), signal.SIGTERM)
    return "stopped early" if run.cancelled else "finished"


@executor.handler(process=True)
async def isolated_async():
    try:
        print("waiting")
        await asyncio.sleep(600)
    finally:
        print("cleaned up")
