"""Ending runs that their executors never will."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Collection
from functools import partial

from sqlalchemy import ColumnElement, select

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.delivery.sender import Sender
from jobroll_admin.delivery.transport import NoAnswer, NotSent
from jobroll_admin.maintenance.lost_runs import (
    SETTLE_MS,
    Answer,
    Evidence,
    Finding,
    Lose,
    Question,
    Reroute,
    Suspect,
    judge,
)
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.model.rules import parse_rules
from jobroll_admin.registry.changes import read_state
from jobroll_admin.registry.leases import load_departures, load_leases
from jobroll_admin.registry.members import Key, load_members
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.registry.sweep import in_grace, outage_ms
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork

LOOK_SECONDS = 0.25
PROBES_AT_ONCE = 50
# No question is begun after this long, so that slow executors cannot hold up a sweep.
ASK_SECONDS = 5
BATCH = 500


class Rescuer:
    def __init__(self, ctx: Context, sender: Sender) -> None:
        self._ctx = ctx
        self._sender = sender
        self._membership = Membership()
        self._changed: set[str] = set()
        self._sweep_at = 0.0

    def run_once(self) -> float:
        """Judge all active runs at each sweep, and an app's at once when its executors change."""
        membership, started = self._ctx.mirror.latest, time.monotonic()
        changed = _changed_apps(self._membership, membership)
        if started >= self._sweep_at:
            self.rescue(membership, ask=True)
            self._sweep_at = started + self._ctx.settings.sweep_seconds
        # A claim made just before a change may commit just after it, hence the second look.
        elif apps := changed | self._changed:
            self.rescue(membership, among(runs.c.app, apps), ask=False)
        self._membership, self._changed = membership, changed
        return LOOK_SECONDS

    def rescue(self, membership: Membership, *where: ColumnElement[bool], ask: bool) -> None:
        ctx = self._ctx
        query = RUNS.where(runs.c.state.in_(ACTIVE), *where)
        with ctx.db.read() as conn:
            active = [Run(*row) for row in conn.execute(query)]
        if not active:
            return
        now = ctx.db.now()
        questions = {
            (run.executor, run.job_id)
            for run in active
            if ask and not run.protocol.lists_runs
            if run.state == "running" and run.claim < now - SETTLE_MS
        }
        ctx.tokens.refresh()
        answers = self._sender.call(self._ask(membership, questions)) if questions else {}
        evidence = self._gather({run.executor for run in active}, now, answers)
        evidence = evidence._replace(idle_at=self._accepted_while_idle(active))
        findings = [(run, found) for run in active if (found := judge(run, evidence))]
        for start in range(0, len(findings), BATCH):
            ctx.runs.transact(partial(_act, findings[start : start + BATCH]))

    def _accepted_while_idle(self, active: list[Run]) -> dict[Question, int]:
        """Only for an executor that seems to have several runs of one job."""
        together: defaultdict[Question, list[Run]] = defaultdict(list)
        for run in active:
            if run.state == "running" and not run.protocol.lists_runs:
                together[run.executor, run.job_id].append(run)
        several = {question: its for question, its in together.items() if len(its) > 1}
        if not several:
            return {}
        specs = select(jobs.c.id, jobs.c.spec).where(among(jobs.c.id, {id for _, id in several}))
        with self._ctx.db.read() as conn:
            rules = {id: parse_rules(spec) for id, spec in conn.execute(specs)}
        return {
            (run.executor, run.job_id): run.claim
            for its in several.values()
            for run in sorted(its, key=lambda run: run.claim)
            if not run.unconfirmed and rules[run.job_id].may_meet_itself(run.shard_total)
        }

    def _gather(self, keys: set[Key], now: int, answers: dict[Question, Answer]) -> Evidence:
        db, settings = self._ctx.db, self._ctx.settings
        # One snapshot, or an executor could be seen as neither registered nor departed.
        with db.snapshot() as conn:
            state, latest = read_state(conn), db.now()
            outage_ended = None
            if in_grace(settings, state, latest):
                ongoing = latest - state.awake_at > outage_ms(settings)
                outage_ended = latest if ongoing else state.grace_until - settings.lease_ms
            return Evidence(
                now,
                settings.sweep_ms,
                settings.lease_ms,
                outage_ended,
                load_members(conn, keys),
                load_leases(conn, keys),
                load_departures(conn, keys),
                answers,
            )

    async def _ask(
        self, membership: Membership, questions: Collection[Question]
    ) -> dict[Question, Answer]:
        # In a new order each time, so that no question is always among those left out.
        unasked = random.sample(list(questions), len(questions))
        answers: dict[Question, Answer] = {}
        silent: set[Key] = set()
        deadline = time.monotonic() + ASK_SECONDS

        async def keep_asking() -> None:
            while unasked and time.monotonic() < deadline:
                key, job_id = question = unasked.pop()
                if key in silent:
                    continue
                try:
                    idle = await self._sender.xxl.is_idle(membership.contact(*key), job_id)
                except (NotSent, NoAnswer):
                    silent.add(key)
                else:
                    answers[question] = "nonsense" if idle is None else "idle" if idle else "busy"

        await asyncio.gather(*(keep_asking() for _ in range(PROBES_AT_ONCE)))
        unheard: dict[Question, Answer] = {q: "silence" for q in questions if q[0] in silent}
        return unheard | answers


def _changed_apps(old: Membership, new: Membership) -> set[str]:
    apps = () if old is new else {*old.apps, *new.apps}
    return {app for app in apps if old.of(app) is not new.of(app)}


def _act(findings: Collection[tuple[Run, Finding]], work: UnitOfWork) -> None:
    work.lock({run.job_id for run, _ in findings})
    current = work.get_runs([run.id for run, _ in findings])
    for seen, finding in findings:
        run = current.get(seen.id)
        # It has been sent elsewhere since, or another node has judged it on newer evidence.
        if run is None or (run.claim, run.doubted_at) != (seen.claim, seen.doubted_at):
            continue
        match finding:
            case Lose(why):
                state_machine.lose(work, run, why)
            case Reroute(cause):
                state_machine.declined(work, run, cause)
            case Suspect(doubt, since):
                state_machine.suspect(work, run, doubt, since)
