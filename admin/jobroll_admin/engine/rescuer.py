"""Ending runs that their executors never will."""

import asyncio
import time
from collections.abc import Collection
from functools import partial

from jobroll_admin.context import Context
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.engine.sender import Sender
from jobroll_admin.engine.transport import NoAnswer, NotSent
from jobroll_admin.engine.verdicts import SETTLE_MS, Answer, Evidence, Finding, Question, judge
from jobroll_admin.registry.changes import read_state
from jobroll_admin.registry.leases import load_departures, load_leases
from jobroll_admin.registry.members import Key, load_members
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.registry.sweep import in_grace
from jobroll_admin.runs import transitions
from jobroll_admin.runs.ledger import RUNS, Ledger, in_ledger
from jobroll_admin.runs.records import ACTIVE, Run

LOOK_SECONDS = 0.25
PROBES_AT_ONCE = 50
BATCH = 500


class Rescuer:
    def __init__(self, ctx: Context, sender: Sender) -> None:
        self._ctx = ctx
        self._sender = sender
        self._membership = Membership()
        self._sweep_at = 0.0

    def run_once(self) -> float:
        """Every sweep, and at once when an executor restarts or expires."""
        membership, sweeping = self._ctx.mirror.latest, time.monotonic() >= self._sweep_at
        if sweeping or membership is not self._membership:
            started = time.monotonic()
            self.rescue(membership, ask=sweeping)
            self._membership = membership
            if sweeping:
                self._sweep_at = started + self._ctx.settings.sweep_seconds
        return LOOK_SECONDS

    def rescue(self, membership: Membership, *, ask: bool) -> None:
        ctx = self._ctx
        with ctx.db.read() as conn:
            active = [Run(*row) for row in conn.execute(RUNS.where(runs.c.state.in_(ACTIVE)))]
        if not active:
            return
        settled = ctx.db.now() - SETTLE_MS
        questions = {
            (run.executor, run.job_id)
            for run in active
            if ask and not run.boot and run.state == "running" and run.claim < settled
        }
        asked_at = ctx.db.now()
        answers = self._sender.call(self._ask(membership, questions))
        keys = {run.executor for run in active}
        # One snapshot, or an executor could be seen as neither registered nor departed.
        with ctx.db.snapshot() as conn:
            evidence = Evidence(
                asked_at,
                ctx.settings.sweep_ms,
                ctx.settings.lease_ms,
                in_grace(ctx.settings, read_state(conn), ctx.db.now()),
                load_members(conn, keys),
                load_leases(conn, keys),
                load_departures(conn, keys),
                answers,
            )
        findings = [(run, found) for run in active if (found := judge(run, evidence))]
        for start in range(0, len(findings), BATCH):
            in_ledger(ctx, partial(_act, findings[start : start + BATCH]))

    async def _ask(
        self, membership: Membership, questions: Collection[Question]
    ) -> dict[Question, Answer]:
        turns, silent = asyncio.Semaphore(PROBES_AT_ONCE), set()

        async def ask(key: Key, job_id: int) -> Answer:
            member = membership.contact(*key)
            async with turns:
                try:
                    if key not in silent:
                        idle = await self._sender.foreign.is_idle(member, job_id)
                        return "nonsense" if idle is None else "idle" if idle else "busy"
                except (NotSent, NoAnswer):
                    silent.add(key)
                return "silence"

        answers = await asyncio.gather(*(ask(*question) for question in questions))
        return dict(zip(questions, answers, strict=True))


def _act(findings: Collection[tuple[Run, Finding]], ledger: Ledger) -> None:
    ledger.lock({run.job_id for run, _ in findings})
    current = ledger.get([run.id for run, _ in findings])
    for seen, (action, why, at) in findings:
        run = current.get(seen.id)
        if run is None or run.state not in ACTIVE or run.claim != seen.claim:
            continue
        if action == "lose":
            transitions.end(ledger, run, "lost", why)
        elif action == "reroute":
            transitions.requeue(ledger, run, why)
        else:
            run.doubt, run.doubted_at = None if action == "clear" else action, at
