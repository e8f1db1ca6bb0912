"""The web process's long-lived parts: threads that store what executors send, and long polls."""

from collections.abc import Sequence

from jobroll_admin.context import Context
from jobroll_admin.db.group_commit import GroupCommit
from jobroll_admin.delivery.pull import PullService
from jobroll_admin.registry.feed import Feed
from jobroll_admin.registry.heartbeats import Beat, store_beats
from jobroll_admin.runs.results import Submission, store_reports
from jobroll_admin.services.nodes import Health
from jobroll_admin.services.runs.endings import Endings

REGISTRY_THREADS = 2
# In a burst, fewer and larger commits leave the CPU to the calls and the runs still to come.
REGISTRY_REST_SECONDS = 0.0005
RESULTS_REST_SECONDS = 0.005


class Intake:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.feed = Feed(ctx.db, ctx.mirror)
        self.pulls = PullService(ctx.runs)
        self.beats: GroupCommit[Beat | None] = GroupCommit(
            "registry", self._store_beats, REGISTRY_THREADS, rest=REGISTRY_REST_SECONDS
        )
        self.endings = Endings(ctx.db)
        self.reports = GroupCommit("results", self._store_reports, rest=RESULTS_REST_SECONDS)
        self.health = Health(ctx)

    def wake(self) -> None:
        self.feed.watch.wake()
        self.pulls.watch.wake()

    def end_polls(self) -> None:
        self.feed.watch.close()
        self.pulls.watch.close()
        self.endings.watch.close()

    def close(self) -> None:
        self.end_polls()
        self.beats.close()
        self.reports.close()

    def _store_reports(self, submissions: Sequence[Submission]) -> None:
        fair_queue = self.ctx.fair_queue
        store_reports(self.ctx.runs, submissions, fair_queue.refill if fair_queue else None)
        self.endings.notice({result.id for each in submissions for result in each.report.results})

    def _store_beats(self, calls: Sequence[Beat | None]) -> None:
        """None is a trial heartbeat, which goes as far as the database and stores nothing."""
        if not (beats := [beat for beat in calls if beat]):
            with self.ctx.db.read():
                return
        if store_beats(self.ctx.db, beats):
            self.ctx.runs.wake_dispatcher()
            self.feed.watch.wake()
