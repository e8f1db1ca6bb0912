"""All that a process needs in order to send runs, and to write down what came of it."""

import logging
from collections.abc import Callable

from jobroll_admin.context import Context
from jobroll_admin.delivery.clients import ForeignCourier
from jobroll_admin.delivery.sender import Sender
from jobroll_admin.delivery.transport import Transport
from jobroll_admin.engine.recorder import Recorder
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop
from jobroll_admin.runs.totals import Totals

log = logging.getLogger(__name__)


class PostOffice:
    def __init__(
        self,
        ctx: Context,
        courier_for: Callable[[Transport], ForeignCourier],
        wake_pulls: Callable[[], None],
    ) -> None:
        """`wake_pulls` tells the web process that a pull executor has work to fetch."""
        self._recorder = Recorder(ctx)
        self._totals = Totals(ctx)
        self.sender = Sender(ctx, courier_for, self._recorder.report, wake_pulls)
        self.loops = [self._recorder.loop, Loop("metrics counter", self._totals.run_once)]
        for loop in self.loops:
            loop.start()

    def close(self) -> None:
        """Send what was claimed, and record the answers."""
        self.sender.close()
        for loop in self.loops:
            loop.stop()
        try:
            self._recorder.flush()
            self._totals.run_once()
        except Unavailable as error:
            log.error("The last deliveries were not recorded. %s", error)
