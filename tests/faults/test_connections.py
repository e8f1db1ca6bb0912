"""A single connection that goes wrong, in this process."""

import gc
import ssl
from contextlib import closing

import pytest
from sqlalchemy import make_url, select

from harness.faults.relay import Relay
from jobroll_admin.db import connect
from jobroll_admin.db.database import Database
from jobroll_admin.errors import Unavailable


@pytest.fixture(params=["postgres", "mariadb"])
def relayed(request, server, monkeypatch):
    monkeypatch.setattr(connect, "SILENCE_SECONDS", 3)
    url = make_url(server(request.param).url())
    with closing(Relay(url.port)) as relay, closing(Database(str(url.set(port=relay.port)))) as db:
        yield db, relay


def test_a_connection_that_stays_open_and_never_answers_is_given_up(relayed):
    db, relay = relayed
    db.now()
    with pytest.raises(Unavailable), db.read() as conn:
        relay.stall()
        conn.scalar(select(1))
    relay.mend()
    assert db.write(lambda conn: conn.scalar(select(1))) == 1


def test_failed_attempts_to_connect_do_not_each_keep_a_store_of_certificates(relayed):
    db, relay = relayed
    relay.cut()
    before, failures = count_tls_contexts(), []
    for _ in range(10):
        with pytest.raises(Unavailable) as failure:
            db.now()
        failures.append(failure)
    assert count_tls_contexts() <= before + 1


def count_tls_contexts():
    return sum(type(each) is ssl.SSLContext for each in gc.get_objects())
