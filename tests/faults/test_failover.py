"""A PostgreSQL primary that crashes under load, and a streaming replica that is promoted."""

import signal
from contextlib import ExitStack, closing

import psutil
import pytest
from sqlalchemy import make_url

from harness.databases import Postgres, Standby
from harness.faults.cluster import Cluster
from harness.waiting import wait_for
from jobroll_admin.db.database import Database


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


def test_with_an_asynchronous_one_no_run_gets_anothers_result(pair, make_admin, make_stub):
    admin = make_admin(database_url=pair.create_database()).start()
    # Like pyxxl, the stub reports a run by nothing but its id.
    stub = make_stub(admin, auto=False).register()
    job = admin.post("/jobs", {"app": stub.app, "name": "j", "handler": "h", "shards": 70})["id"]

    def trigger():
        """A sequence is logged 32 values ahead, so it takes more runs than that to reuse an id."""
        return admin.post(f"/jobs/{job}/trigger")["runs"]

    pair.stop_replicating()
    forgotten = trigger()
    pair.fail_over()
    admin.wait_until_healthy()
    new = trigger()
    assert len(new) == 70
    assert min(new) > max(forgotten)
    for run in forgotten:
        stub.finish(run)
    assert admin.get("/runs", state="succeeded")["items"] == []
