"""What executors really did, written down by themselves.

All of them append to one file, so the order of its lines is the order of events, whatever their
clocks say.
"""

import asyncio
import os
import time
from pathlib import Path

from msgspec import Struct, json

HOLD = "hold"
"""As a job's params: run until the journal is released. Otherwise params are seconds to take."""
FLAKY = "flaky"
"""As a job's params: a third of its runs fail."""
LIST = "list"
"""As a job's params: a Jobroll executor returns a list of ITEMS."""
ITEMS = 3


class Entry(Struct, array_like=True, gc=False):
    """`kind` is one of:

    start    the handler began
    end      it returned, with this `outcome`
    acked    the admin acknowledged that result
    stopped  the executor exited cleanly, so all of its results are delivered or on disk
    died     the executor was killed
    """

    kind: str
    executor: str
    run: int = 0
    outcome: str = ""
    at: float = 0


def message_of(executor, run_id):
    return f"{executor} ran {run_id}"


class Journal:
    def __init__(self, path, executor=""):
        self.path = Path(path)
        self.executor = executor
        self._released = self.path.with_suffix(".released")
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._entries, self._offset = [], 0

    def note(self, kind, run_id=0, outcome="", executor=None):
        entry = Entry(kind, executor or self.executor, run_id, outcome, time.time())
        os.write(self._file, json.encode(entry) + b"\n")

    async def perform(self, run_id, params):
        """The work of every handler. Returns its outcome and message."""
        self.note("start", run_id)
        if params == HOLD:
            while not self.is_released:
                await asyncio.sleep(0.05)
        elif params and params not in (FLAKY, LIST):
            await asyncio.sleep(float(params))
        outcome = "failed" if params == FLAKY and run_id % 3 == 0 else "succeeded"
        self.note("end", run_id, outcome)
        return outcome, message_of(self.executor, run_id)

    @property
    def is_released(self):
        return self._released.exists()

    def release(self):
        self._released.touch()

    def read(self, kind=None):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines = file.read()
        lines = lines[: lines.rfind(b"\n") + 1]
        self._offset += len(lines)
        self._entries += json.Decoder(Entry).decode_lines(lines)
        return [entry for entry in self._entries if kind in (None, entry.kind)]

    def runs(self, kind="start"):
        return {entry.run for entry in self.read(kind)}

    def close(self):
        os.close(self._file)
