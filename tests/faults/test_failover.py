"""A PostgreSQL primary that crashes under load, and a streaming replica that is promoted."""

import re
import signal
import threading
from contextlib import ExitStack, closing

import psutil
import pytest
from sqlalchemy import make_url

from harness.admin import ACCESS_TOKEN
from harness.databases import Postgres, Standby
from harness.faults.cluster import Cluster
from harness.waiting import wait_for
from jobroll_admin.db.database import Database
from jobroll_executor import Executor


class Pair(ExitStack):
    """Stands in for one server. Its URLs list both, the standby first."""

    def __init__(self):
        super().__init__()
        self.primary = self.enter_context(Postgres())
        self.standby = self.enter_context(Standby(self.primary))

    def create_database(self):
        name = make_url(self.primary.create_database()).database
        ports = self.standby.port, self.primary.port
        return "postgresql://jobroll@127.0.0.1:{},127.0.0.1:{}/".format(*ports) + name

    def make_synchronous(self):
        self.primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.primary.execute("SELECT pg_reload_conf()")
        wait_for(lambda: self._replication("sync_state") == "sync")

    def stop_replicating(self):
        wait_for(lambda: self._replication("flush_lsn >= pg_current_wal_lsn()"))
        psutil.Process(wait_for(lambda: self._replication("pid"))).suspend()

    def fail_over(self):
        postmaster = psutil.Process(self.primary.process.pid)
        postmaster.suspend()
        for process in (*postmaster.children(), postmaster):
            process.send_signal(signal.SIGKILL)
        self.standby.execute("SELECT pg_promote()")

    def _replication(self, column):
        with closing(Database(self.primary.url())) as db, db.read() as conn:
            return conn.exec_driver_sql(f"SELECT {column} FROM pg_stat_replication").scalar()


@pytest.fixture
def pair():
    with Pair() as pair:
        yield pair


def test_with_a_synchronous_replica_nothing_is_lost(pair, tmp_path):
    pair.make_synchronous()
    with Cluster(tmp_path, pair, nodes=2, relays=False, lease=10) as cluster:
        cluster.start().mixed_fleet()
        cluster.add_jobs("ours", 30, every=1)
        held = cluster.hold("ours")
        wait_for(lambda: len(cluster.journal.runs("end")) > 30)
        pair.fail_over()
        cluster.reconnect()
        cluster.verify()
        assert held not in cluster.ever_lost()


def test_with_an_asynchronous_one_no_run_gets_anothers_result_or_log(pair, make_admin):
    admin = make_admin(database_url=pair.create_database()).start()
    executor = Executor("shop", admin=admin.url, token=ACCESS_TOKEN, concurrency=200)
    started, release = set(), threading.Event()

    @executor.handler(overlap="allow")
    def echo(run):
        started.add(run.params)
        release.wait(60)
        print(f"<{run.params}>")
        return run.params

    def start(name):
        """A sequence is logged 32 values ahead, so it takes more than that to reuse an id."""
        runs = {
            admin.post(f"/jobs/{job}/trigger", {"params": params})["runs"][0]: params
            for params in (f"{name} {number}" for number in range(70))
        }
        wait_for(lambda: started >= set(runs.values()))
        return runs

    executor.start()
    try:
        job = wait_for(lambda: admin.get("/jobs")["items"])[0]["id"]
        pair.stop_replicating()
        forgotten = start("old")
        pair.fail_over()
        admin.wait_until_healthy()
        new = start("new")
        release.set()
        assert new.keys() & forgotten.keys()
        for run_id, params in new.items():
            assert admin.wait_for_run(run_id, "succeeded")["result"] == params
            log = admin.api("GET", f"/runs/{run_id}/log").text
            assert re.findall("<(.*?)>", log) == [params]
    finally:
        release.set()
        executor.stop()
