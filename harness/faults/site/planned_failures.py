"""Makes a node fail at an exact step.

A plan is a file in $FAULT_PLANS, named for a thread and a moment, such as
`dispatcher-after-commit`. It is carried out at that thread's next transaction that writes runs.
"""

import os
import signal
import threading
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
    fail_if_planned("before-commit")
    commit(dialect, connection)
    fail_if_planned("after-commit")


def fail_if_planned(moment):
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
