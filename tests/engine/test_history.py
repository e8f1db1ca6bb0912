"""Listing runs, and pruning them."""

from sqlalchemy import func, select

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import fire_keys, fires, run_counts, run_logs
from jobroll_admin.maintenance import pruner
from jobroll_admin.services.jobs.editor import delete_jobs, patch_job
from jobroll_admin.services.runs import listing
from jobroll_admin.services.runs.listing import list_runs
from jobroll_executor.wire import LogChunk, Report
from tests.support.world import World

DAY = 86400


def count(world, table):
    with world.ctx.db.read() as conn:
        return conn.scalar(select(func.count()).select_from(table))


def test_every_filter_pages_through_exactly_its_runs(world, monkeypatch):
    monkeypatch.setattr(listing, "LOOK_BACK", 2)
    world.join(app="a"), world.join(app="b")
    some = [world.job(str(n), app="ab"[n % 2], overlap="allow") for n in range(3)]
    for number in range(24):
        run = world.start(some[number % 3])
        if number % 4:
            world.finish(run, outcome="failed" if number % 4 == 1 else "succeeded")
        world.time += 3_600_000
    everything = world.runs()[::-1]
    early, late = everything[18].due_at, everything[5].due_at
    viewer = Principal("viewer", grants={"b": "viewer"})
    unused = {f"unused-{n}": "viewer" for n in range(listing.FEW_APPS)}
    patch_job(world.ctx, SYSTEM, some[2], {"app": "b"})
    for who, filters, wanted in [
        (Principal("busy", grants=unused | {"a": "viewer"}), {}, lambda run: run.app == "a"),
        (Principal("quiet", grants=unused | {"b": "viewer"}), {}, lambda run: run.app == "b"),
        (SYSTEM, {"job_id": some[2], "app": "a"}, lambda run: run.job_id == some[2]),
        (SYSTEM, {"job_id": some[2], "app": "b"}, lambda run: False),
        (SYSTEM, {"job_id": some[0]}, lambda run: run.job_id == some[0]),
        (SYSTEM, {"app": "a", "states": ["failed"]}, lambda r: (r.app, r.state) == ("a", "failed")),
        (SYSTEM, {"states": ["running", "failed"]}, lambda run: run.state != "succeeded"),
        (SYSTEM, {"since": early, "until": late}, lambda run: early <= run.due_at < late),
        (viewer, {}, lambda run: run.app == "b"),
        (viewer, {"job_id": some[0]}, lambda run: False),
        (viewer, {"app": "a"}, lambda run: False),
    ]:
        page = list_runs(world.ctx, who, limit=4, **filters)
        found = page.items
        while page.next:
            page = list_runs(world.ctx, who, limit=4, cursor=page.next, **filters)
            found += page.items
        assert found == list(filter(wanted, everything)), filters


def test_pruning_spares_open_runs_and_a_rare_jobs_last_result_and_success(world, monkeypatch):
    monkeypatch.setattr(pruner, "BATCH", 2)
    world.join()
    rare, hung = world.job("rare", shards=2), world.job("hung")
    for outcome in ("succeeded", "succeeded", "failed", "failed"):
        world.report(Report(logs=[LogChunk(run, 0, "log") for run in world.trigger(rare)]))
        world.finish(*world.step(), outcome=outcome)
    world.start(hung)
    before = world.runs()
    world.time += 29 * DAY * 1000
    world.prune()
    assert world.runs() == before
    world.time += 2 * DAY * 1000
    world.prune()
    assert world.runs() == before[2:4] + before[6:]
    assert count(world, run_logs) == 4


def test_a_job_sets_its_own_retention_which_counts_from_the_end_of_a_run(world):
    world.join()
    brief, usual, lasting = (world.job(str(days), retention_days=days) for days in (1, None, 90))
    for job in (brief, usual, lasting) * 3:
        world.finish(world.start(job, scheduled_at=0))
    for days, left in ((0, [3, 3, 3]), (2, [1, 3, 3]), (40, [1, 1, 3]), (60, [1, 1, 1])):
        world.time += days * DAY * 1000
        world.prune()
        assert [len(world.runs(job)) for job in (brief, usual, lasting)] == left


def test_successes_can_go_sooner_but_not_from_a_fire_that_also_failed(make_ctx):
    world = World(make_ctx(success_retention_days=0.25))
    world.join()
    usual, lasting = world.job(retries=1, retry_delay=0), world.job("lasting", retention_days=30)
    parent = world.job("parent")
    world.job("child", after=[parent], enabled=False)
    world.finish(world.start(usual), outcome="failed")
    world.drain()
    for job in (usual, lasting, parent) * 3:
        world.finish(world.start(job))
    before = world.runs(usual)
    world.time += 5 * 3600 * 1000
    world.prune()
    assert world.runs(usual) == before
    world.time += 2 * 3600 * 1000
    world.prune()
    assert world.runs(usual) == [*before[:2], before[-1]]
    assert len(world.runs(lasting)) == len(world.runs(parent)) == 3


def test_keys_and_hourly_counts_go_with_the_history_that_they_describe(world):
    world.join()
    first, second = world.job("first"), world.job("second")
    for days in (31, 0):
        for job in first, second:
            world.finish(world.start(job, key="same"))
        world.time += days * DAY * 1000
    world.prune()
    assert (count(world, fires), count(world, fire_keys), count(world, run_counts)) == (2, 2, 1)


def test_a_deleted_job_keeps_its_history_until_that_expires(world):
    world.join()
    job = world.job()
    world.finish(world.start(job))
    delete_jobs(world.ctx, SYSTEM, [job])
    world.prune()
    assert len(world.runs(job)) == 1
    world.time += 31 * DAY * 1000
    world.prune(), world.prune()
    assert (world.runs(), count(world, fires), count(world, jobs)) == ([], 0, 0)


def test_periods_that_adjoin_list_every_run_once_however_far_off_it_was_due(world):
    world.join()
    world.job("hourly", every=3600, misfire="skip")
    began = world.time
    world.finish(world.start(world.job("flaky", retries=1, retry_delay=7200)), outcome="failed")
    world.step(5 * 3600 + 1800)
    starts = range(began, world.time + 1, 600_000)
    pages = [list_runs(world.ctx, SYSTEM, since=at, until=at + 600_000) for at in starts]
    assert [run for page in pages for run in page.items[::-1]] == world.runs()
    assert world.states() == ["failed", "running", "missed"]
