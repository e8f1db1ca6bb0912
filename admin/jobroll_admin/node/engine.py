"""The engine's threads, started and stopped together."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from jobroll_admin.context import Context
from jobroll_admin.dispatch.dispatcher import Dispatcher
from jobroll_admin.engine.post_office import PostOffice
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop, first_problem
from jobroll_admin.maintenance.pruner import Pruner
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.registry.sweep import sweep
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.alerts.notifier import Notifier
from jobroll_admin.services.alerts.watcher import watch
from jobroll_admin.services.nodes import CheckIn


class Engine:
    def __init__(
        self,
        ctx: Context,
        office: PostOffice,
        woken: threading.Event,
        chores: Mapping[str, Callable[[], float]],
    ) -> None:
        """The chores are what the edges add: the engine does not import them."""
        self._office = office
        self._check_in = CheckIn(ctx)
        dispatcher = Dispatcher(ctx, office.sender)
        self._loops = [
            Loop("dispatcher", dispatcher.run_once, stuck_after=10, woken=woken),
            Loop("rescuer", Rescuer(ctx, office.sender).run_once),
            Loop("sweeper", partial(sweep, ctx), stuck_after=30),
            Loop("pruner", Pruner(ctx).run_once),
            *(Loop(name, chore) for name, chore in chores.items()),
            Loop("alert collector", partial(collect, ctx)),
            Loop("alert watcher", partial(watch, ctx)),
            Loop("notifier", Notifier(ctx).run_once),
            Loop("check-in", lambda: self._check_in.run_once(self._problem())),
        ]

    def start(self) -> None:
        # First of all, so that any grace is in place before the sweeper and the rescuer look.
        self._check_in.run_once(None)
        for loop in self._loops:
            loop.start()

    def stop(self) -> None:
        for loop in self._loops:
            loop.stop()
        self._office.close()
        # Without the database it stays listed, as a node that has fallen silent.
        with suppress(Unavailable):
            self._check_in.check_out()

    def _problem(self) -> str | None:
        return first_problem(self._loops + self._office.loops)
