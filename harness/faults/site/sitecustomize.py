"""Lets a test strike a node at an exact step. Python runs this when it is on PYTHONPATH.

A plan is a file in $FAULT_PLANS, named for a thread and a moment, such as
`dispatcher-after-commit`. It springs once, at that thread's next transaction that writes runs.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.engine.default import DefaultDialect

PLANS = Path(os.environ["FAULT_PLANS"])

transaction = threading.local()
commit = DefaultDialect.do_commit


@event.listens_for(Engine, "begin")
def begin(conn):
    transaction.writes_runs = False


@event.listens_for(Engine, "before_cursor_execute")
def watch(conn, cursor, statement, *_):
    if statement.startswith(("INSERT INTO runs ", "UPDATE runs ")):
        transaction.writes_runs = True


def do_commit(dialect, connection):
    spring("before-commit")
    commit(dialect, connection)
    spring("after-commit")


def spring(moment):
    if getattr(transaction, "writes_runs", False):
        plan = PLANS / f"{threading.current_thread().name}-{moment}"
        with suppress(FileNotFoundError):
            failure = plan.read_text()
            plan.unlink()
            inflict(failure)


def inflict(failure):
    match failure:
        case "kill node":
            os.killpg(0, signal.SIGKILL)
        case "kill process":
            os.kill(os.getpid(), signal.SIGKILL)
        case "freeze node":
            os.killpg(0, signal.SIGSTOP)
        case "kill thread":
            raise KeyboardInterrupt


DefaultDialect.do_commit = do_commit

if "FAKETIME" in os.environ:
    # Under libfaketime 0.9.10, the call that time.sleep makes fails with EINVAL.
    time.sleep = threading.Event().wait
