"""What the web and engine processes run.

Each imports its own half of the admin when it starts, so the supervisor holds neither, and the
two slow imports overlap.
"""

import gc
import logging
import os
import signal
import sys
import threading
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from jobroll_admin.errors import Unavailable
from jobroll_admin.memory import keep_releasing_memory
from jobroll_admin.node.links import Links, terminate_self, wait_until_serving
from jobroll_executor.errors import JobrollError

# Few of our objects form cycles, and at its usual pace the collector takes a tenth of the CPU.
GC_THRESHOLD = 50_000

log = logging.getLogger(__name__)


def run_engine(links: Links, first_start: Connection | None, demo: bool) -> None:
    """On its first start it prepares the database, and reports notes for people, or the error."""
    gc.set_threshold(GC_THRESHOLD)
    stopping, woken = threading.Event(), threading.Event()
    links.attach(stopping.set)
    threading.excepthook = _exit_with_thread
    from jobroll_admin.context import Context
    from jobroll_admin.node.engine import Engine
    from jobroll_admin.startup import prepare

    try:
        ctx = Context(links.settings, woken.set)
        notes = prepare(ctx, demo=demo) if first_start else []
    except JobrollError as error:
        assert first_start
        first_start.send(str(error))
        sys.exit(1)
    if first_start:
        first_start.send(notes)
    # Some executors never retry a result, so nothing is sent until one could be received.
    if not wait_until_serving(links.settings, stopping):
        return
    engine = Engine(ctx, ctx.start_sending(wake_pulls=links.wake_other), woken)
    try:
        engine.start()
    except Unavailable as error:
        log.error("The engine cannot start. %s", error)
        sys.exit(1)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    links.listen(woken.set)
    gc.freeze()
    engine.run_until(stopping)


def load_web(links: Links, prepared: Connection) -> Any:
    gc.set_threshold(GC_THRESHOLD)
    links.attach(terminate_self)
    threading.excepthook = _exit_with_thread
    from jobroll_admin.app import create_server
    from jobroll_admin.context import Context
    from jobroll_admin.intake import Intake
    from jobroll_admin.loop import first_problem

    prepared.poll(None)
    ctx = Context(links.settings, links.wake_other)
    intake = Intake(ctx)
    sender = ctx.start_sending(wake_pulls=intake.wake).sender
    intake.health.own_problem = partial(first_problem, sender.loops)
    # `atexit` is too late: by then thread pools refuse work, and the sender still needs one.
    threading._register_atexit(sender.close)  # type: ignore[attr-defined]
    server = create_server(intake)
    links.listen(intake.wake)
    keep_releasing_memory()
    # The server waits for every open request, long polls included.
    links.when_stopping(intake.end_polls)
    gc.freeze()
    return server


def _exit_with_thread(death: threading.ExceptHookArgs) -> None:
    """A process that lacks one of its threads would look well and do half its work."""
    name = death.thread.name if death.thread else "unknown"
    log.error("The %s thread died, so its process is replaced.", name, exc_info=death.exc_value)
    os._exit(1)
