from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.registry import job_registry
from jobroll_admin.errors import Conflict
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from jobroll_admin.registry.spellings import AddressMatcher
from jobroll_admin.registry.sweep import mark_awake, sweep
from jobroll_admin.services import apps
from jobroll_admin.services.executors import list_executors, recent_changes, set_draining
from tests.support.world import APP, address


def rows(world):
    with world.ctx.db.read() as conn:
        return conn.execute(select(job_registry).order_by(job_registry.c.registry_value)).all()


def working(world, app=APP):
    return [m.address for m in world.ctx.mirror.current().of(app).in_order if m.takes_work]


def stay_awake(world, seconds):
    for _ in range(seconds // 5):
        world.time += 5000
        world.ctx.db.write(lambda conn: mark_awake(conn, world.ctx.db, world.ctx.settings))


def test_a_heartbeat_renews_the_row_and_appends_no_event(world):
    world.join()
    [first], revision = rows(world), world.ctx.mirror.current().revision
    world.time += 30_000
    world.join()
    [second] = rows(world)
    assert (second.id, second.update_time) == (first.id, first.update_time + 30_000)
    assert world.ctx.mirror.current().revision == revision


def test_fifty_first_heartbeats_at_once_make_one_row_and_one_event(world):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: world.join(), range(50)))
    assert len(rows(world)) == 1
    assert [change.reason for change in recent_changes(world.ctx, SYSTEM)] == ["joined"]


def test_apps_that_differ_in_case_stay_apart(world):
    world.join(1, app="billing")
    world.join(1, 2, app="Billing")
    world.leave(1, app="Billing")
    assert (working(world, "billing"), working(world, "Billing")) == ([address(1)], [address(2)])


@pytest.mark.parametrize(
    ("kinds", "stays"),
    [("alive removal", False), ("removal alive", True), ("alive removal alive", True)],
)
def test_one_executors_calls_in_a_batch_keep_their_order(world, kinds, stays):
    world.join()
    store_beats(world.ctx.db, [make_beat(k, (APP, address(1)), Details()) for k in kinds.split()])
    assert bool(rows(world)) == stays


def test_a_late_heartbeat_does_not_rejoin_a_boot_that_left(world):
    world.join(boot="a")
    world.leave(boot="a")
    world.join(boot="a")
    assert working(world) == []
    world.join(boot="b")
    assert working(world) == [address(1)]


def test_an_old_boot_neither_removes_nor_displaces_its_successor(world):
    world.join(boot="old")
    world.join(boot="new")
    world.join(boot="old")
    world.leave(boot="old")
    assert [e.member.details.boot for e in list_executors(world.ctx, SYSTEM).items] == ["new"]


def test_silent_executors_expire_when_their_leases_end_and_no_others_do(world):
    stay_awake(world, 100)
    beats = [make_beat("alive", (APP, address(n)), Details()) for n in range(50)]
    store_beats(world.ctx.db, beats)
    stay_awake(world, 85)
    store_beats(world.ctx.db, beats[10:])
    assert sweep(world.ctx.db, world.ctx.settings) == 5
    assert len(working(world)) == 50
    stay_awake(world, 5)
    assert sweep(world.ctx.db, world.ctx.settings) == 30
    assert working(world) == [address(n) for n in range(10, 50)]
    assert {c.reason for c in recent_changes(world.ctx, SYSTEM, limit=10)} == {"expired"}


def test_after_an_outage_executors_get_a_whole_lease_to_be_heard(world):
    world.join(1, 2)
    world.time += 3_600_000
    sweep(world.ctx.db, world.ctx.settings)
    stay_awake(world, 90)
    sweep(world.ctx.db, world.ctx.settings)
    assert len(working(world)) == 2
    world.join(1)
    stay_awake(world, 5)
    sweep(world.ctx.db, world.ctx.settings)
    assert working(world) == [address(1)]


def test_a_drain_survives_heartbeats_and_a_restart(world):
    world.join(boot="a")
    [executor] = list_executors(world.ctx, SYSTEM).items
    assert set_draining(world.ctx, SYSTEM, executor.member.id, True).member.draining
    world.join(boot="a")
    world.leave(boot="a")
    world.join(boot="b")
    assert working(world) == []
    set_draining(world.ctx, SYSTEM, executor.member.id, False)
    assert working(world) == [address(1)]


def test_a_hand_entered_list_replaces_registration_while_it_lasts(world):
    world.join(1)
    apps.save_app(world.ctx, SYSTEM, APP, addresses=[f" {address(2)} ", "", address(3)])
    assert working(world) == [address(2), address(3)]
    apps.save_app(world.ctx, SYSTEM, APP, addresses=[])
    assert working(world) == [address(1)]
    with pytest.raises(Conflict, match="still has executors"):
        apps.delete_app(world.ctx, SYSTEM, APP)


def test_a_hand_entered_address_stands_for_the_executor_that_registers_another_spelling(world):
    def members():
        world.ctx.mirror.current()
        AddressMatcher(world.ctx.db, world.ctx.mirror).run_once()
        found = world.ctx.mirror.current().of(APP).in_order
        return [(m.address, m.details.boot, m.manual, m.draining) for m in found]

    entered = address(1).replace("127.0.0.1", "LocalHost").rstrip("/")
    apps.save_app(world.ctx, SYSTEM, APP, addresses=[entered])
    [executor] = list_executors(world.ctx, SYSTEM).items
    set_draining(world.ctx, SYSTEM, executor.member.id, True)
    world.join(1, boot="a")
    assert members() == [(address(1), "a", True, True)]
    world.leave(1, boot="a")
    world.prune()
    assert members() == [(address(1), None, True, True)]
    assert apps.list_apps(world.ctx, SYSTEM)[0].addresses == [entered]
    apps.save_app(world.ctx, SYSTEM, APP, addresses=[])
    assert members() == []


def test_executors_that_joined_together_page_without_gaps(world):
    store_beats(world.ctx.db, [make_beat("alive", (APP, address(n)), Details()) for n in range(7)])
    seen, cursor = [], None
    while cursor or not seen:
        page = list_executors(world.ctx, SYSTEM, cursor=cursor, limit=3)
        seen, cursor = seen + [e.member.address for e in page.items], page.next
    assert sorted(seen) == [address(n) for n in range(7)]
