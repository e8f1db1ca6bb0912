"""The engine process: the dispatcher and the periodic chores, started and stopped together."""

import threading
from contextlib import suppress
from functools import partial

from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.dispatch.dispatcher import Dispatcher
from jobroll_admin.dispatch.fair_queue import FairQueue
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop, first_problem
from jobroll_admin.maintenance.chores import Chores
from jobroll_admin.maintenance.expirer import expire_runs
from jobroll_admin.maintenance.pruner import Pruner
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.registry.spellings import AddressMatcher
from jobroll_admin.registry.sweep import sweep
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.alerts.notifier import Notifier
from jobroll_admin.services.alerts.watcher import watch
from jobroll_admin.services.jobs.declared import CodeFollower
from jobroll_admin.services.nodes import CheckIn, takes_heartbeats
from jobroll_admin.xxl.log_copier import copy_logs

CLOCK_CHECK_SECONDS = 0.5


class Engine:
    def __init__(self, ctx: Context, fair_queue: FairQueue, woken: threading.Event) -> None:
        self._sender = fair_queue.sender
        self._check_in = CheckIn(ctx)
        dispatcher = Dispatcher(ctx.runs, ctx.mirror, ctx.tokens, fair_queue)
        self._dispatcher = Loop("dispatcher", dispatcher.run_once, stuck_after=10, woken=woken)
        self._chores = chores = Chores()
        chores.add("sweeper", partial(sweep, ctx.db, ctx.settings), stuck_after=30)
        chores.add("rescuer", Rescuer(ctx, self._sender).run_once)
        chores.add("address matcher", AddressMatcher(ctx.db, ctx.mirror).run_once)
        chores.add("expirer", partial(expire_runs, ctx.runs))
        chores.add("code follower", CodeFollower(ctx).run_once)
        chores.add("pruner", Pruner(ctx).run_once)
        chores.add("log copier", partial(copy_logs, ctx))
        chores.add("alert collector", partial(collect, ctx))
        chores.add("alert watcher", partial(watch, ctx))
        chores.add("notifier", Notifier(ctx).run_once)
        chores.add("check-in", partial(self._report, ctx.settings))

    def start(self) -> None:
        # First of all, so that any grace is in place before the sweeper and the rescuer look.
        self._check_in.run_once(None)
        self._dispatcher.start()
        self._chores.start()

    def run_until(self, stopping: threading.Event) -> None:
        while not stopping.wait(CLOCK_CHECK_SECONDS):
            self._chores.follow_clock()
        self._dispatcher.stop()
        self._chores.stop()
        self._sender.close()
        # Without the database it stays listed, as a node that has fallen silent.
        with suppress(Unavailable):
            self._check_in.check_out()

    def _report(self, settings: Settings) -> float:
        return self._check_in.run_once(self._problem(), listening=takes_heartbeats(settings))

    def _problem(self) -> str | None:
        return first_problem([self._dispatcher, *self._sender.loops]) or self._chores.problem
