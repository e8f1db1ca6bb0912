"""The queries behind the pages, on every database."""

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.services.executors import count_executors, executors_by_app, offered_handlers
from jobroll_admin.services.jobs import overview
from jobroll_admin.services.runs.overview import (
    count_open,
    counts_by_hour,
    latest_fires,
    latest_marks,
)
from tests.support.world import APP, address

MEMBER = Principal("member", grants={APP: "viewer"})
OUTSIDER = Principal("outsider", grants={"other": "editor"})


def names(jobs):
    return [job.spec.name for job in jobs]


def test_troubled_jobs_are_counted_and_listed_only_for_those_who_may_see_them(world, ctx):
    world.join(handlers=("work",))
    for name in ("older", "newer"):
        world.finish(world.start(world.job(name)), outcome="failed")
    world.start(world.job("starved", handler="absent"))
    world.job("overdue", expect_success_within=30)
    world.job("paused", expect_success_within=30, enabled=False)
    world.job("patient", expect_success_within=300_000_000)
    fresh = world.job("fresh", expect_success_within=30)
    world.step(40)
    world.finish(world.start(fresh))

    for query, wanted in [
        (overview.failing_jobs, (2, ["newer"])),
        (overview.starved_jobs, (1, ["starved"])),
        (overview.overdue_jobs, (1, ["overdue"])),
    ]:
        found = query(ctx, MEMBER, 1)
        assert (found.count, names(found.jobs)) == wanted
        assert query(ctx, OUTSIDER, 1) == overview.Some(0, [])


def test_the_next_to_fire_are_not_those_that_wake_early_for_other_reasons(world, ctx):
    world.start(world.job("starved", cron="0 4 * * *"))
    for minute in (30, 10, 20):
        world.job(f"at {minute}", cron=f"{minute} * * * *")
    world.job("paused", every=1, enabled=False)
    assert names(overview.next_to_fire(ctx, MEMBER, 2)) == ["at 10", "at 20"]
    assert overview.next_to_fire(ctx, OUTSIDER, 2) == []


def test_a_family_ends_at_its_limit_and_at_jobs_that_are_out_of_sight(world, ctx):
    root = world.job("root")
    child = world.job("child", after=[root])
    hidden = world.job("hidden", app="other", after=[child])
    world.job("beyond", after=[hidden])

    def family(who, limit):
        found = overview.family_of(ctx, who, world.get_job(root), limit)
        return names(found.jobs.values()), len(found.links), found.whole

    assert family(SYSTEM, 4) == (["root", "child", "hidden", "beyond"], 3, True)
    assert family(SYSTEM, 3) == (["root", "child", "hidden"], 2, False)
    assert family(MEMBER, 4) == (["root", "child"], 1, False)


def test_runs_are_counted_by_hour_and_marked_in_order(world, ctx):
    world.join()
    job, idle = world.job(), world.job("idle")
    for outcome in ("succeeded", "failed", "succeeded"):
        world.finish(world.start(job), outcome=outcome)
    world.step(3600)
    world.start(job)

    hours = counts_by_hour(ctx, MEMBER, 3)
    assert list(hours.values()) == [{}, {"succeeded": 2, "failed": 1}, {}]
    assert count_open(ctx, MEMBER) == {"running": 1}
    assert not any([*counts_by_hour(ctx, OUTSIDER, 3).values(), count_open(ctx, OUTSIDER)])
    marks = latest_marks(ctx, [job, idle], 3)
    assert [mark.state for mark in marks[job]] == ["failed", "succeeded", "running"]
    assert marks[idle] == []


def test_a_failed_shard_speaks_for_its_fire_until_a_later_attempt_mends_it(world, ctx):
    world.join()
    job = world.job(shards=2, retries=1)
    child = world.job("child", after=[job])
    world.trigger(job)
    first, second = world.step()
    world.finish(first, outcome="failed")
    world.finish(second)
    assert latest_fires(ctx, MEMBER, [job, child])[job].state == "queued"
    assert list(overview.latest_waits(ctx, [job, child])) == [child]

    world.finish(*world.step(2))
    assert latest_fires(ctx, MEMBER, [job])[job].state == "succeeded"
    assert overview.latest_waits(ctx, [job, child]) == {}


def test_executors_are_paged_app_by_app_and_searched_by_their_labels(world, ctx):
    world.join(2, 1, handlers=("work",), metadata={"zone": "EU"})
    world.beat(3, app="other")

    def listed(who, search=None, offset=0):
        page = executors_by_app(ctx, who, None, search, offset, 2)
        return [each.member.address for each in page.items], page.next

    assert listed(SYSTEM) == ([address(1), address(2)], 2)
    assert listed(SYSTEM, offset=2) == listed(OUTSIDER) == ([address(3)], None)
    assert listed(SYSTEM, "eu") == ([address(1), address(2)], None)
    assert count_executors(ctx, OUTSIDER) == {"other": 1}
    assert [offered_handlers(ctx, who, APP) for who in (MEMBER, OUTSIDER)] == [["work"], []]
