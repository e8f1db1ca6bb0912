"""Database URLs as hosts and Java programs write them, and servers that cannot be used."""

import ssl
from contextlib import closing
from urllib.parse import quote

import pytest
from sqlalchemy import inspect

from harness.databases import MariaDB
from jobroll_admin.db import connect
from jobroll_admin.db.connect import parse_url
from jobroll_admin.db.database import Database
from jobroll_admin.db.url_options import mysql_options, postgresql_options
from jobroll_admin.errors import Invalid, Unavailable
from jobroll_admin.xxl.migration.source import read_source
from tests.support.tls import Authority

PASSWORD = "密码 é@:/"


def ask(url, query="SELECT 1"):
    with closing(Database(url)) as db, db.read() as conn:
        return conn.exec_driver_sql(query).one()[-1]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"), names=["localhost"])


@pytest.fixture(scope="module")
def with_tls(authority):
    """A server whose certificate is for localhost, and so not for its URL's 127.0.0.1."""
    with MariaDB(*(f"--ssl-{part}={authority.server_file}" for part in ("cert", "key"))) as server:
        yield server


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("127.0.0.1", "useUnicode=true&characterEncoding=UTF-8&useSSL=false", "plain"),
        ("127.0.0.1", "ssl-mode=REQUIRED", "encrypted"),
        ("127.0.0.1", "ssl=true", "encrypted"),
        ("127.0.0.1", "ssl_ca={ca}&ssl_verify_cert=true", "encrypted"),
        ("127.0.0.1", "ssl_ca={ca}&ssl_check_hostname=false", "encrypted"),
        ("127.0.0.1", "ssl_ca={ca}", "mismatch"),
        ("127.0.0.1", "ssl_ca={ca}&sslMode=VERIFY_IDENTITY", "mismatch"),
        ("localhost", "ssl_ca={ca}&sslMode=verify_identity", "encrypted"),
        ("localhost", "sslMode=VERIFY_IDENTITY", "verify failed"),
        ("localhost", "useSSL=true&verifyServerCertificate=true", "verify failed"),
        ("localhost", "ssl-ca={other}&ssl-mode=REQUIRED", "verify failed"),
    ],
)
def test_mysqls_tls_options_hold_for_the_admin_and_the_importer(
    with_tls, authority, tmp_path, host, options, expected
):
    options = options.format(ca=authority.file, other=Authority(tmp_path).file)
    url = f"{with_tls.url().replace('127.0.0.1', host)}?{options}"
    connects = expected in ("plain", "encrypted")
    if connects:
        assert bool(ask(url, "SHOW STATUS LIKE 'Ssl_cipher'")) == (expected == "encrypted")
    else:
        with pytest.raises(Unavailable, match=expected):
            ask(url)
    with pytest.raises(Invalid, match="doesn't exist" if connects else expected):
        read_source(f"jdbc:{url}&maxReconnects=3")


@pytest.mark.parametrize("option", ["ssl=true", "ssl-mode=REQUIRED", "sslrootcert=/ca.pem"])
def test_postgresql_without_tls_is_not_used_when_tls_is_asked_for(server, option):
    with pytest.raises(Unavailable, match="SSL was required"):
        ask(f"{server('postgres').url()}?{option}")


def test_mariadb_without_tls_is_not_used_when_tls_is_asked_for():
    with MariaDB("--skip-ssl") as server, pytest.raises(Unavailable, match="SSL is required"):
        ask(f"{server.url()}?ssl-mode=REQUIRED")


def test_a_chinese_password_works_wherever_it_stands_in_the_url(with_tls):
    with_tls.execute(f"CREATE USER li@localhost IDENTIFIED BY '{PASSWORD}'")
    where, password = f"127.0.0.1:{with_tls.port}/information_schema", quote(PASSWORD, safe="")
    assert ask(f"mysql://li:{password}@{where}") == 1
    assert ask(f"jdbc:mysql://{where}?user=li&password={password}") == 1


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://h/d?sslMode=ALWAYS", "sslMode must be one of DISABLED"),
        ("mysql://h/d?useSSL=false&ssl_ca=/ca.pem", "ssl_ca contradicts useSSL"),
        ("mysql://h/d?ssl_ca=/no/such.pem", "ssl_ca cannot be used: No such file"),
        ("mysql://h/d?trustCertificateKeyStoreUrl=file:x", "trustCertificateKeyStoreUrl is not"),
        ("mysql://h/d?unix_sockte=/s", "unix_sockte is not supported. Did you mean unix_socket"),
        ("mysql://h/d?charset=latin1", "charset must be one of utf8"),
        ("mysql://h/d?ssl=true&SSL=false", "SSL is given twice"),
        ("postgresql://h/d?ssl=true&sslmode=disable", "ssl contradicts sslmode"),
        ("postgresql://h/d?sslfactory=hush", "sslfactory is not supported"),
        ("sqlite:///d?mode=ro", "mode is not supported"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(url, message):
    with pytest.raises(Invalid, match=message):
        Database(url)


def test_the_importer_never_passes_over_a_tls_option():
    with pytest.raises(Invalid, match="enabledTLSProtocols is not supported"):
        read_source("jdbc:mysql://me@127.0.0.1:1/d?enabledTLSProtocols=TLSv1.3")


def test_other_drivers_names_and_units_are_translated():
    java = mysql_options(parse_url("mysql://h/d?connectTimeout=2500&read_timeout=9&requireSSL=1"))
    assert (java["connect_timeout"], java["read_timeout"]) == (2.5, 9)
    assert java["ssl"].verify_mode == ssl.CERT_NONE
    url = parse_url("postgres:///d?host=a:1&host=b:2&ApplicationName=x&pgbouncer=true&schema=s")
    wanted = {"application_name": "x", "target_session_attrs": "read-write"}
    assert postgresql_options(url) == (wanted, "s")


def test_tables_go_into_the_schema_that_the_url_names(server, make_ctx):
    url = server("postgres").create_database()
    with pytest.raises(Invalid, match="The schema must exist"):
        make_ctx(database_url=f"{url}?currentSchema=batch")
    with closing(Database(url)) as db:
        db.write(lambda conn: conn.exec_driver_sql("CREATE SCHEMA batch"))
        make_ctx(database_url=f"{url}?currentSchema=batch")
        with db.read() as conn:
            assert "jobs" in inspect(conn).get_table_names("batch")
            assert inspect(conn).get_table_names("public") == []


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_cannot_hold_all_text_is_refused(server, make_ctx, encoding):
    name = f"in_{encoding.lower()}"
    server("postgres").execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    with pytest.raises(Invalid, match=f"encoding is {encoding}"):
        make_ctx(database_url=server("postgres").url(name))


def test_a_server_that_is_too_old_is_refused(database_url, make_ctx, monkeypatch):
    monkeypatch.setattr(connect, "OLDEST", dict.fromkeys(connect.OLDEST, (99, 1)))
    with pytest.raises(Invalid, match=r"is \w+ \d+\.[\d.]+, and Jobroll needs 99\.1 or later"):
        make_ctx(database_url=database_url)


def test_behind_a_pooler_each_transaction_has_our_settings_and_leaves_none_behind(server):
    pooler = server("pgbouncer")
    url = pooler.create_database()
    with closing(Database(url)) as db, db.read() as first, db.snapshot() as second:
        for conn, isolation in (first, "read committed"), (second, "repeatable read"):
            assert conn.exec_driver_sql("SHOW lock_timeout").scalar() == "5s"
            assert conn.exec_driver_sql("SHOW transaction_isolation").scalar() == isolation
    with closing(connect.open_engine(parse_url(url), unlimited=True).connect()) as other:
        assert other.exec_driver_sql("SHOW lock_timeout").scalar() == "0"
        other.invalidate()
