"""Whether a job's parents have met: all succeeded for the same fire.

A job's fires for the time `T` have the keys `T`, `T.1`, `T.2` and so on, and parents meet under
equal keys. But a backfill of one root has a key that another root may never use. So once a time is
repeated, each parent's newest fire for it counts too, unless a newer one is on its way down.
"""

from collections.abc import Collection
from itertools import count

from msgspec import Struct
from sqlalchemy import Connection, select

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import INHERITED


class Fire(Struct, gc=False):
    root: str
    first_run: int
    successes: list[tuple[int, int, int]] = []
    """Each is a run's id, its shard and its shard total."""

    def has_succeeded(self, without: Collection[int] = ()) -> bool:
        """In every shard, even if these runs are left out."""
        counted = [(shard, total) for id, shard, total in self.successes if id not in without]
        shards = {shard for shard, _ in counted}
        return any(len(shards) >= total for _, total in counted)


def repeat_key(time: int, number: int) -> str:
    return f"{time}.{number}" if number else str(time)


def load_fires(
    conn: Connection, job_ids: Collection[int], roots: Collection[str]
) -> dict[tuple[int, str], Fire]:
    """The jobs' own and inherited fires under these root keys, by job and fire key."""
    keys = [prefix + root for root in roots for prefix in ("", INHERITED)]
    columns = runs.c.id, runs.c.shard, runs.c.shard_total, runs.c.state
    query = select(runs.c.job_id, runs.c.fire_key, *columns)
    query = query.where(among(runs.c.fire_key, keys), among(runs.c.job_id, job_ids))
    fires: dict[tuple[int, str], Fire] = {}
    for job_id, key, id, shard, total, state in conn.execute(
        query.with_hint(*force_index(runs, "uq_runs_fire"))
    ):
        fire = fires.setdefault((job_id, key), Fire(key.removeprefix(INHERITED), id))
        fire.first_run = min(fire.first_run, id)
        if state == "succeeded":
            fire.successes.append((id, shard, total))
    return fires


class Repeats:
    """The fires that a job and its ancestors have for one time."""

    def __init__(self, conn: Connection, job_id: int, time: int, known_root: str) -> None:
        self._job_id, self._time = job_id, time
        self._parents = _ancestry(conn, job_id)
        # Keys are taken in order, so there are none past the first that nobody has.
        last = int(known_root.partition(".")[2] or 0) + 2
        while True:
            roots = [repeat_key(time, number) for number in range(last + 1)]
            self._fires = load_fires(conn, self._parents.keys(), roots)
            if all(fire.root != roots[-1] for fire in self._fires.values()):
                break
            last *= 2
        by_age = sorted(self._fires.items(), key=lambda item: item[1].first_run)
        self._newest = {job: fire for (job, _), fire in by_age}

    def is_news(self, run_ids: Collection[int]) -> bool:
        """Whether these runs complete a parent's newest fire, which a mere rerun does not."""
        fires = filter(None, map(self._newest.get, self._parents[self._job_id]))
        return any(fire.has_succeeded() and not fire.has_succeeded(run_ids) for fire in fires)

    def awaited(self, parent: int, otherwise: str) -> str | None:
        """The root key of the fire that this parent has yet to succeed for, if there is one."""
        if (own := self._newest.get(parent)) is None:
            return otherwise
        above: set[int] = set()
        edge = {parent}
        while edge:
            edge = {each for job in edge for each in self._parents[job]} - above
            above |= edge
        for fire in filter(None, map(self._newest.get, above)):
            if fire.first_run > own.first_run and fire.root != own.root:
                return fire.root
        return None if own.has_succeeded() else own.root

    def unused_root(self, wanted: str) -> str:
        if (self._job_id, INHERITED + wanted) not in self._fires:
            return wanted
        roots = (repeat_key(self._time, number) for number in count(1))
        return next(root for root in roots if (self._job_id, INHERITED + root) not in self._fires)


def _ancestry(conn: Connection, job_id: int) -> dict[int, list[int]]:
    """The parents of this job, and of every job above it."""
    parents: dict[int, list[int]] = {}
    edge = {job_id}
    while edge:
        parents |= {job: [] for job in edge}
        links = conn.execute(select(job_parents).where(among(job_parents.c.job_id, edge))).all()
        for parent, child in links:
            parents[child].append(parent)
        edge = {parent for parent, _ in links} - parents.keys()
    return parents
