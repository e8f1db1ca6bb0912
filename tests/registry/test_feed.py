import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce
from operator import xor

import pytest

from harness.waiting import wait_for
from jobroll_admin import watch
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables import metadata
from jobroll_admin.errors import Gone
from jobroll_admin.registry.feed import Feed
from jobroll_admin.registry.members import load_members
from jobroll_admin.registry.sweep import mark_awake, sweep
from jobroll_admin.services.apps import save_app
from jobroll_admin.services.executors import list_executors, set_draining
from jobroll_executor.digest import entry_digest, format_digest
from tests.support.world import APP, World, address


def everything(app):
    return True


@pytest.fixture
def feed(world):
    feed = Feed(world.ctx.db, world.ctx.mirror)
    with closing(feed.watch):
        yield feed


class Follower:
    def __init__(self, feed):
        self.feed, listing = feed, feed.listing(everything)
        self.copy = {(app, e.address): e.metadata for app, es in listing.apps.items() for e in es}
        self.revision = listing.revision
        assert self.hash == listing.hash

    @property
    def hash(self):
        return format_digest(reduce(xor, (entry_digest(*k, m) for k, m in self.copy.items()), 0))

    def follow(self):
        delta, _ = self.feed.delta(self.revision, everything)
        for event in delta.events:
            assert ((event.app, event.address) in self.copy) == (event.action != "add")
            self.copy[event.app, event.address] = event.metadata
            if event.action == "remove":
                del self.copy[event.app, event.address]
        self.revision = delta.revision
        return self.hash == delta.hash


def test_every_kind_of_change_shows_and_nothing_else(world, feed):
    world.join(boot="a", metadata={"v": "1"})
    world.join(boot="b", metadata={"v": "1"}, handlers=("work",))
    world.join(boot="b", metadata={"v": "2"})
    [executor] = list_executors(world.ctx, SYSTEM).items
    set_draining(world.ctx, SYSTEM, executor.member.id, True)
    set_draining(world.ctx, SYSTEM, executor.member.id, False)
    save_app(world.ctx, SYSTEM, APP, addresses=[address(2)])
    delta, _ = feed.delta(0, everything)
    assert [(e.action, e.address, e.metadata) for e in delta.events] == [
        ("add", address(1), {"v": "1"}),
        ("update", address(1), {"v": "2"}),
        ("remove", address(1), {}),
        ("add", address(1), {"v": "2"}),
        ("remove", address(1), {}),
        ("add", address(2), {}),
    ]


def test_the_hash_covers_only_what_was_asked_for(world, feed):
    world.join(app="a")
    before = feed.listing("a".__eq__)
    world.join(app="b")
    delta, _ = feed.delta(before.revision, "a".__eq__)
    assert (delta.events, delta.hash, delta.revision) == ([], before.hash, before.revision + 1)
    assert feed.listing(everything).hash != before.hash


def test_followers_of_two_busy_nodes_never_see_a_wrong_hash(make_ctx, database_url):
    worlds = [World(make_ctx(database_url=database_url, dead_seconds=0.05)) for _ in range(2)]
    feeds = [Feed(world.ctx.db, world.ctx.mirror) for world in worlds]
    done = threading.Event()

    def churn(seed):
        chance, world = random.Random(seed), worlds[seed % 2]
        for _ in range(30):
            world.time += 10
            change = chance.choice([world.join, world.join, world.leave])
            change(
                chance.randrange(6), app=chance.choice("ab"), metadata={"n": chance.choice("xy")}
            )
            if chance.random() < 0.2:
                world.ctx.db.write(lambda conn: mark_awake(conn, world.ctx.db, world.ctx.settings))
                sweep(world.ctx.db, world.ctx.settings)

    def follow(seed):
        chance, follower = random.Random(seed), Follower(feeds[0])
        while not done.wait(0.005):
            follower.feed = chance.choice(feeds)
            assert follower.follow()
        assert follower.follow()
        return follower.copy

    with ThreadPoolExecutor(7) as pool:
        copies = [pool.submit(follow, seed) for seed in range(3)]
        try:
            list(pool.map(churn, range(4)))
        finally:
            done.set()
    with worlds[0].ctx.db.read() as conn:
        table = {key: member.details.metadata for key, member in load_members(conn).items()}
    assert [copy.result() for copy in copies] == [table] * 3


def test_a_reader_away_past_the_retention_is_told_so(world, feed):
    world.join(1)
    follower = Follower(feed)
    world.leave(1)
    world.join(2)
    world.time += 2 * 86_400_000
    world.prune()
    with pytest.raises(Gone):
        follower.follow()
    with pytest.raises(Gone):
        feed.delta(999, everything)
    assert Follower(feed).copy == {(APP, address(2)): {}}


def test_a_restored_backup_is_noticed_even_at_the_same_revision(world, feed):
    world.join(1)
    with world.ctx.db.read() as conn:
        backup = {t: conn.execute(t.select()).mappings().all() for t in metadata.tables.values()}
    world.join(2)
    follower = Follower(feed)

    def restore(conn):
        for table, rows in backup.items():
            conn.execute(table.delete())
            if rows:
                conn.execute(table.insert(), rows)

    world.ctx.db.write(restore)
    world.join(3)
    assert not follower.follow()
    assert Follower(feed).copy.keys() == {(APP, address(1)), (APP, address(3))}


def test_watchers_wake_for_their_own_app_and_the_rest_are_turned_away(world, feed, monkeypatch):
    monkeypatch.setattr(watch, "WAITER_LIMIT", 2)
    a, b = (feed.delta(0, app.__eq__, 50)[1] for app in "ab")
    with ThreadPoolExecutor() as pool:
        a_waits, b_waits = (pool.submit(asyncio.run, poll.wait()) for poll in (a, b))
        wait_for(lambda: not feed.watch.has_room)
        world.join(app="a")
        a_waits.result()
        assert [event.app for event in a.reload().events] == ["a"]
        assert not b_waits.done()
        feed.watch.close()
        b_waits.result()
        assert b.reload().events == []
