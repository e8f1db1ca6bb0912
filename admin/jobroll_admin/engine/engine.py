"""The engine's threads, started and stopped together."""

import logging
from collections.abc import Callable, Mapping
from functools import partial

from jobroll_admin.alerts.collector import collect
from jobroll_admin.alerts.notifier import Notifier
from jobroll_admin.alerts.watcher import watch
from jobroll_admin.context import Context
from jobroll_admin.engine.couriers import ForeignCourier
from jobroll_admin.engine.dispatcher import Dispatcher
from jobroll_admin.engine.loop import Loop
from jobroll_admin.engine.pruner import Pruner
from jobroll_admin.engine.recorder import Recorder
from jobroll_admin.engine.rescuer import Rescuer
from jobroll_admin.engine.sender import Sender
from jobroll_admin.engine.transport import Transport
from jobroll_admin.errors import Unavailable
from jobroll_admin.metrics.totals import Totals
from jobroll_admin.nodes import CheckIn
from jobroll_admin.registry.sweep import sweep

STOP_SECONDS = 3

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        ctx: Context,
        courier_for: Callable[[Transport], ForeignCourier],
        chores: Mapping[str, Callable[[], float]],
    ) -> None:
        """The courier and the chores are what the edges add: the engine does not import them."""
        self._recorder = Recorder(ctx)
        self._sender = Sender(ctx, courier_for, self._recorder.report, ring_web=ctx.nudge)
        self._check_in = CheckIn(ctx)
        self._totals = Totals(ctx)
        dispatcher = Loop("dispatcher", Dispatcher(ctx, self._sender).run_once, stuck_after=10)
        self.wake = self._sender.on_recovery = dispatcher.wake
        ctx.nudge = self.wake
        self._loops = [
            dispatcher,
            Loop("rescuer", Rescuer(ctx, self._sender).run_once),
            Loop("sweeper", partial(sweep, ctx), stuck_after=30),
            Loop("pruner", Pruner(ctx).run_once),
            *(Loop(name, chore) for name, chore in chores.items()),
            Loop("alert collector", partial(collect, ctx)),
            Loop("alert watcher", partial(watch, ctx)),
            Loop("notifier", Notifier(ctx).run_once),
            Loop("metrics counter", self._totals.run_once),
            self._recorder.loop,
            Loop("check-in", lambda: self._check_in.run_once(self._problem())),
        ]

    def start(self) -> None:
        # First of all, so that any grace is in place before the sweeper and the rescuer look.
        self._check_in.run_once(None)
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        """Claim nothing more, send what was claimed, and record what came of it."""
        for loop in self._loops:
            loop.stop(STOP_SECONDS)
        self._sender.close()
        try:
            self._recorder.flush()
            self._totals.run_once()
            self._check_in.check_out()
        except Unavailable as error:
            log.error("The last deliveries were not recorded. %s", error)

    def _problem(self) -> str | None:
        return next((loop.problem for loop in self._loops if loop.problem), None)
