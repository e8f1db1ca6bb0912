"""Work for executors that the admin cannot reach, which they come and fetch.

The engine claims their runs like any other. One that is still `sending` has surely not been
fetched, so it can go elsewhere if its executor stays away. One that has been handed over stays on
offer until a later poll lists it as held, so a reply that never arrived costs nothing.
"""

from functools import partial

from sqlalchemy import select

from jobroll_admin.db.tables.runs import runs
from jobroll_admin.delivery.clients import Delivery, StartRequest, with_scripts
from jobroll_admin.delivery.recorder import record_deliveries
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.registry.members import Member
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork
from jobroll_admin.watch import LongPoll, Watch
from jobroll_executor.wire import PULL_SCHEME, Assignment, Pull, Stop, Work

# How soon a run claimed by another node is noticed. This node's engine says so at once.
POLL_SECONDS = 0.2
RUNS_PER_REPLY = 200

UNDELIVERED = (runs.c.state == "sending") | runs.c.unconfirmed
ON_OFFER = (runs.c.state.in_(ACTIVE), UNDELIVERED | runs.c.stopping.is_not(None))

Offer = tuple[int, int, bool]
"""A run's id and claim, and whether it is to stop."""
Offers = dict[str, set[Offer]]
"""By boot."""


class PullService:
    def __init__(self, store: RunStore) -> None:
        self._store = store
        self.watch = Watch("pull-watch", self._load_offers, POLL_SECONDS)

    def serve(self, pull: Pull) -> tuple[Work, LongPoll | None]:
        """If there is no work and the executor will wait, also returns what to wait for."""
        if poll := self.wait_if_idle(pull):
            return Work(pull.boot), poll
        work, known = self._collect(pull)
        if work.runs or work.stops or pull.wait <= 0:
            return work, None
        return work, self._wait_for_more(pull, known)

    def wait_if_idle(self, pull: Pull) -> LongPoll | None:
        """This costs no query: the watch wakes an executor that has work after all."""
        offers = self.watch.recent() if pull.wait > 0 else None
        return None if offers is None or pull.boot in offers else self._wait_for_more(pull, set())

    def _wait_for_more(self, pull: Pull, known: set[Offer]) -> LongPoll:
        """An executor may die while it waits, so it gets its work only by asking once more."""
        return LongPoll(self.watch, lambda now: not now.get(pull.boot, known) <= known, pull.wait)

    def _collect(self, pull: Pull) -> tuple[Work, set[Offer]]:
        held, stopping = set(pull.runs), set(pull.stopping)
        query = RUNS.where(runs.c.app == pull.app, runs.c.boot == pull.boot, *ON_OFFER)
        with self._store.db.read() as conn:
            offered = [Run(*row) for row in conn.execute(query.order_by(runs.c.claim, runs.c.id))]
        to_start = [run for run in offered if not run.stopping]
        if taken := [run for run in to_start if (run.id, run.claim) in held]:
            record_deliveries(self._store, [Delivery("accepted", run) for run in taken])
        fresh = [run for run in to_start if (run.id, run.claim) not in held][:RUNS_PER_REPLY]
        new = self._store.transact(partial(_hand_over, fresh)) if fresh else []
        untold = (run for run in offered if run.id not in stopping)
        stops = [Stop(run.id, run.stopping, run.claim) for run in untold if run.stopping]
        return Work(pull.boot, new, stops), {(r.id, r.claim, bool(r.stopping)) for r in offered}

    def _load_offers(self) -> Offers:
        query = select(runs.c.boot, runs.c.id, runs.c.claim, runs.c.stopping).where(
            runs.c.address.startswith(PULL_SCHEME), *ON_OFFER
        )
        offers: Offers = {}
        with self._store.db.read() as conn:
            for boot, id, claim, stopping in conn.execute(query):
                offers.setdefault(boot, set()).add((id, claim, bool(stopping)))
        return offers


def _hand_over(offered: list[Run], work: UnitOfWork) -> list[Assignment]:
    work.lock({run.job_id for run in offered})
    current = work.get_runs([run.id for run in offered])
    requests = []
    for seen in offered:
        run = current.get(seen.id)
        if run and run.state in ACTIVE and run.claim == seen.claim:
            state_machine.unanswered(work, run, because("fetched", address=run.address))
            member = Member(*run.executor, joined_at=0)
            requests.append(StartRequest(member, run, work.jobs[run.job_id]))
    # An executor starts the runs that it was sent ahead in the order in which they come.
    requests.sort(
        key=lambda each: -work.jobs[each.run.job_id].rules.priority - (each.run.boost or 0)
    )
    work.load_fires(each.run for each in requests)
    return [each.assignment() for each in with_scripts(work.conn, requests)]
