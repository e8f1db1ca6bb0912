"""The Registry client against a real admin."""

import math
import socket
import threading

import pytest

from harness.admin import ACCESS_TOKEN
from harness.waiting import free_port, wait_for
from jobroll_executor import JobrollError, NoExecutor, Registry
from jobroll_executor.calls import link
from jobroll_executor.discovery import follower


def announce(admin, call, app, address):
    body = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}
    assert admin.xxl(call, body)["code"] == 200


def test_the_copy_follows_joins_drains_and_removals(admin, on, make_executor):
    changes = []
    europe, america = (make_executor(metadata={"zone": z, "rack": 7}) for z in ("eu", "us"))
    europe.start()
    nodes = [f"http://127.0.0.1:{free_port()}", admin.url]
    with Registry(admin=nodes, token=ACCESS_TOKEN, app=on.name, on_change=changes.append) as copy:
        assert copy.addresses(on.name) == [europe.address]
        make_executor(pull=True).start()
        america.start()
        eu, us = europe.address, america.address
        wait_for(lambda: copy.addresses(on.name) == sorted([eu, us]))
        assert {copy.pick(on.name), copy.pick(on.name)} == {eu, us}
        assert {copy.pick(on.name, route="random") for _ in range(100)} == {eu, us}
        assert len({copy.pick(on.name, key=42) for _ in range(10)}) == 1
        assert copy.pick(on.name, metadata={"zone": "us", "rack": 7}) == us
        assert (copy.apps(), copy.executors(on.name)[eu]["zone"]) == ([on.name], "eu")

        (drained,) = (row["id"] for row in on.executors() if row["address"] == us)
        admin.post(f"/executors/{drained}/drain")
        wait_for(lambda: copy.addresses(on.name) == [eu])
        with pytest.raises(NoExecutor, match="no executor with metadata"):
            copy.pick(on.name, metadata={"zone": "us"})
        europe.stop()
        wait_for(lambda: len(changes) == 4)
    seen = [(change.action, change.address) for change in changes]
    assert seen == [("add", eu), ("add", us), ("remove", us), ("remove", eu)]


def test_a_failing_callback_does_not_stop_the_copy(admin, app):
    with Registry(admin=admin.url, token=ACCESS_TOKEN, on_change=lambda _: 1 / 0) as copy:
        for count in 1, 2:
            announce(admin, "registry", app, f"http://127.0.0.1:{free_port()}/")
            wait_for(lambda: len(copy.addresses(app)) == count)  # noqa: B023


def test_a_stopped_copy_changes_no_more_until_it_is_started_again(admin, app):
    changes, address = [], f"http://127.0.0.1:{free_port()}/"
    copy = Registry(admin=admin.url, token=ACCESS_TOKEN, app=app, on_change=changes.append)
    others = set(threading.enumerate())
    with copy:
        [thread] = set(threading.enumerate()) - others
    announce(admin, "registry", app, address)
    thread.join()
    assert (copy.addresses(app), changes) == ([], [])
    with copy:
        assert copy.addresses(app) == [address]


def test_a_wrong_token_or_a_missing_start_is_an_error(admin):
    with pytest.raises(JobrollError, match="refused the token"):
        Registry(admin=admin.url, token="wrong").start()
    with pytest.raises(JobrollError, match="Start the registry first"):
        Registry().addresses("billing")


def test_it_serves_its_last_copy_through_an_outage_and_notices_a_restored_admin(make_admin):
    admin, restored = make_admin(), make_admin()
    old, new = (f"http://127.0.0.1:{free_port()}/" for _ in range(2))
    with Registry(admin=[admin.url, restored.url], token=ACCESS_TOKEN) as copy:
        assert copy.age == math.inf
        with pytest.raises(NoExecutor, match="has not answered yet"):
            copy.pick("billing")
        announce(admin.start(), "registry", "billing", old)
        wait_for(lambda: copy.addresses("billing") == [old])

        admin.kill()
        age = copy.age
        assert copy.pick("billing") == old
        assert age < copy.age < math.inf

        # Another history that reaches the same revision: only the hash tells them apart.
        announce(restored.start(), "registry", "billing", new)
        wait_for(lambda: copy.addresses("billing") == [new])


def test_a_node_that_hangs_is_passed_over(admin, on, make_executor, monkeypatch):
    for module in link, follower:
        monkeypatch.setattr(module, "REPLY_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        nodes = [f"http://127.0.0.1:{silent.getsockname()[1]}", admin.url]
        executor = make_executor(admin=nodes)
        executor.start()
        wait_for(on.executors)
        with Registry(admin=nodes, token=ACCESS_TOKEN) as copy:
            assert copy.addresses(on.name) == [executor.address]
