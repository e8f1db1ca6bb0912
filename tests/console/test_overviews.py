"""The queries behind the pages, on every database."""

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.services.executors import count_executors, executors_by_app, offered_handlers
from jobroll_admin.services.jobs import overview
from jobroll_admin.services.jobs.search import sorted_jobs
from jobroll_admin.services.runs import backlog, failures, listing
from jobroll_admin.services.runs.overview import (
    count_open,
    counts_by_hour,
    latest_fires,
    latest_marks,
)
from jobroll_admin.services.runs.queries import open_attempts
from jobroll_admin.times import HOUR, to_datetime
from tests.support.world import APP, address, millis

MEMBER = Principal("member", grants={APP: "viewer"})
OUTSIDER = Principal("outsider", grants={"other": "editor"})
NEWEST_FIRST = {"order": None, "descending": True, "cursor": None, "limit": 2}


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


def test_runs_are_found_by_when_they_were_due_however_late_or_early_they_were_recorded(world, ctx):
    def due(since, until):
        times = {"since": millis(f"2030-03-{since}:00Z"), "until": millis(f"2030-03-{until}:00Z")}
        return {run.job_id for run in listing.list_runs(ctx, SYSTEM, time="due", **times).items}

    world.join()
    retried = world.job("retried", retries=1, retry_delay=3600)
    world.finish(world.start(retried), outcome="failed")
    nightly = world.job("nightly", cron="30 2 * * *")
    hourly = world.job("hourly", cron="15 0-4 * * *", misfire="skip")
    world.step(600)
    world.step(30 * 3600)
    world.step(600)
    world.trigger(retried)

    assert due("05T02:00", "05T03:00") == {nightly, hourly}
    assert due("05T05:00", "05T06:00") == set()
    assert due("04T05:30", "04T06:30") == {retried}


def test_an_executors_runs_are_all_found_a_part_of_the_history_at_a_time(world, ctx, monkeypatch):
    monkeypatch.setattr(listing, "SCAN_LIMIT", 2)
    world.join(1, 2, 3)
    job = world.job()
    for _ in range(7):
        world.finish(world.start(job))
    found, pages, cursor = [], 0, None
    while not pages or cursor:
        page = listing.list_runs(ctx, MEMBER, address=address(1), cursor=cursor)
        found, pages, cursor = found + [run.id for run in page.items], pages + 1, page.next
    assert found == [run.id for run in reversed(world.runs()) if run.address == address(1)]
    assert pages == 4


def every_page(ctx, who, **filters):
    page = listing.list_runs(ctx, who, limit=3, **filters)
    while True:
        yield from page.items
        if not page.next:
            return
        page = listing.list_runs(ctx, who, limit=3, cursor=page.next, **filters)


def test_a_run_is_found_by_its_times_however_many_were_recorded_since(world, ctx, monkeypatch):
    monkeypatch.setattr(listing, "SCAN_LIMIT", 2)
    world.join()
    delayed = [world.job(str(hours), retries=1, retry_delay=hours * 3600) for hours in (9, 3, 5, 7)]
    slow, busy = world.start(world.job("slow")), world.job("busy")
    for job in delayed:
        world.finish(world.start(job), outcome="failed")
    for _ in range(6):
        world.finish(world.start(busy))
    world.time += HOUR
    since = world.time
    world.finish(slow)

    ended = {"time": "ended", "since": since}
    assert [run.id for run in every_page(ctx, MEMBER, **ended)] == [slow]
    for who in (MEMBER, SYSTEM):
        due = every_page(ctx, who, time="due", since=since + 5 * HOUR, until=since + 9 * HOUR)
        assert [run.job_id for run in due] == [delayed[3], delayed[0]]
    first = listing.browse_runs(ctx, MEMBER, **NEWEST_FIRST, **ended)
    assert (first.items, first.is_total_whole, first.searched_back_to) == ([], False, since - HOUR)


def test_a_due_time_that_was_recorded_long_after_is_found_among_many(world, ctx, monkeypatch):
    monkeypatch.setattr(listing, "LATE_FIRES", 2)
    world.join()
    busy, began = world.job("busy"), world.time
    for hour in range(4):
        world.time = began + hour * HOUR
        world.finish(world.start(busy, scheduled_at=began + 1000))
    at = to_datetime(began)
    missed, ran = world.job("missed", at=at, misfire="skip"), world.job("ran", at=at)
    world.step()

    def due(until, who=SYSTEM, **filters):
        found = every_page(ctx, who, time="due", since=began, until=until, **filters)
        return {run.job_id for run in found}

    assert due(began + 1) == due(began + 1, MEMBER) == {busy, missed, ran}
    assert due(began + 1, OUTSIDER) == due(began + 1, states=["failed"]) == set()
    # Now the last fires before the end of the period are all of the busy job.
    assert missed in due(began + 2000)
    assert due(began + 2000, job_id=ran) == {ran}


def test_runs_are_counted_and_sorted_up_to_a_limit(world, ctx, monkeypatch):
    def listed(**options):
        page = listing.browse_runs(ctx, MEMBER, **NEWEST_FIRST | options)
        return [run.id for run in page.items], page.next, page.total, page.is_total_whole

    world.join()
    job, ids = world.job(), []
    for seconds in (3, 1, 2):
        ids.append(world.start(job))
        world.time += seconds * 1000
        world.finish(ids[-1])
    longest, shortest, middle = ids
    [waiting] = world.trigger(world.job("starved", handler="absent"))
    assert listed() == ([waiting, middle], middle, 4, True)
    assert listed(order="due", descending=False) == ([longest, shortest], 2, 4, True)
    assert listed(order="duration")[0] == [longest, middle]
    assert listed(order="duration", descending=False, cursor=2)[:2] == ([longest, waiting], None)
    monkeypatch.setattr(listing, "MOST_COUNTED", 3)
    assert listed(order="duration") == ([middle, shortest], 2, 3, False)


def test_jobs_are_sorted_counted_and_found_in_any_letter_case(world, ctx):
    def listed(order="name", descending=False, search=None, offset=0):
        options = {"order": order, "descending": descending, "offset": offset, "limit": 2}
        page = sorted_jobs(ctx, MEMBER, app=None, search=search, status=None, **options)
        return names(page.items), page.total

    world.start(world.job("b"))
    world.job("a", every=60)
    world.job("C ÜBERWEISUNG", every=5)
    assert listed() == (["a", "b"], 3)
    assert listed("next") == (["C ÜBERWEISUNG", "a"], 3)
    assert listed("queued", offset=2) == (["b"], 3)
    assert listed(search="überWeisung") == (["C ÜBERWEISUNG"], 1)


def test_failures_and_backlogs_are_listed_for_those_who_may_see_them(world, ctx):
    world.join()
    failed = [world.start(world.job(name)) for name in "abc"]
    world.finish(*failed, outcome="failed")
    page = failures.list_failures(ctx, MEMBER, limit=2)
    assert ([run.id for run in page.items], page.next) == (failed[:0:-1], failed[1])
    assert [failures.count_failures(ctx, who) for who in (MEMBER, OUTSIDER)] == [3, 0]

    world.leave()
    [first] = world.rerun(failed[0])
    failures.dismiss_many(ctx, SYSTEM, failed[2:])
    handled = failures.rerun_many(ctx, SYSTEM, failed)
    assert (len(handled.runs), list(handled.refused)) == (1, failed[::2])
    since = world.time
    world.step(5)
    assert open_attempts(ctx, [world.run(id) for id in failed]) == {
        failed[0]: first,
        failed[1]: handled.runs[0],
    }
    waiting = backlog.read_backlog(ctx, MEMBER, None, 5)
    assert [(each.queued, each.oldest_due_at) for each in waiting.apps] == [(2, since)]
    assert [each.oldest_due_at for each in waiting.jobs] == [since] * 2
    assert backlog.read_backlog(ctx, OUTSIDER, APP, 5) == (0, [], [])


def test_the_longest_wait_is_not_hidden_by_runs_that_are_due_later(world, ctx, monkeypatch):
    world.join()
    later = world.job("later", retries=1, retry_delay=86_400, shards=backlog.FIRST_RECORDED)
    world.trigger(later)
    world.finish(*world.step(), outcome="failed")
    world.leave()
    world.start(world.job("now"))
    monkeypatch.setattr(backlog, "QUEUE_ROWS", 2)
    for reads in (1, 3):
        monkeypatch.setattr(backlog, "QUEUE_READS", reads)
        [found] = backlog.read_backlog(ctx, MEMBER, None, 5).apps
        assert (found.queued, found.oldest_due_at) == (backlog.FIRST_RECORDED + 1, world.time)
