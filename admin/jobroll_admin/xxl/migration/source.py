"""Reading the database of any XXL-JOB from 2.2.0 on, in one read-only snapshot."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from jobroll_admin.db.connect import CONNECT_SECONDS, parse_url
from jobroll_admin.db.sequences import mysql_definition, next_mysql_id
from jobroll_admin.db.url_options import mysql_options
from jobroll_admin.errors import Invalid

Row = dict[str, Any]


@dataclass(frozen=True)
class Source:
    groups: list[Row]
    jobs: list[Row]
    users: list[Row]
    script_history: dict[int, list[Row]]
    """By job id, oldest first."""
    next_group_id: int
    next_job_id: int
    next_run_id: int
    may_skip_months: bool
    """It may be a version, 3.1.0 to 3.3.2, that gets L and W in a cron's day wrong."""


def read_source(url_text: str) -> Source:
    url = _parse(url_text)
    options = {"connect_timeout": CONNECT_SECONDS, **mysql_options(url, from_java=True)}
    url = url.set(query={})
    try:
        with create_engine(url, poolclass=NullPool, connect_args=options).connect() as conn:
            conn.exec_driver_sql("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT")
            return _read(conn)
    except DBAPIError as error:
        where = url.set(drivername="mysql").render_as_string(hide_password=True)
        reason = error.orig.args[-1] if error.orig and error.orig.args else error
        raise Invalid(f"Cannot read XXL-JOB's database at {where}: {reason}") from None


def _parse(text: str) -> URL:
    try:
        url = parse_url(text)
    except Invalid:
        url = None
    if url is None or url.get_backend_name() != "mysql" or not url.username:
        raise Invalid("MYSQL_URL must look like mysql://user:password@host:3306/xxl_job.")
    return url


def _read(conn: Connection) -> Source:
    def rows(table: str) -> list[Row]:
        found = conn.exec_driver_sql(f"SELECT * FROM xxl_job_{table} ORDER BY id")
        return [dict(row) for row in found.mappings()]

    history = defaultdict(list)
    for row in rows("logglue"):
        history[row["job_id"]].append(row)
    columns = mysql_definition(conn, "xxl_job_info")
    return Source(
        groups=rows("group"),
        jobs=rows("info"),
        users=rows("user"),
        script_history=dict(history),
        next_group_id=_next_id(conn, "xxl_job_group"),
        next_job_id=_next_id(conn, "xxl_job_info"),
        next_run_id=_next_id(conn, "xxl_job_log"),
        # 2.2.0 has the first of these, and 3.4.0 brought the second.
        may_skip_months=not re.search("`job_cron`|`executor_param` text", columns),
    )


def _next_id(conn: Connection, table: str) -> int:
    """Looks at the auto-increment counter too, since the newest rows may have been deleted."""
    highest = conn.exec_driver_sql(f"SELECT max(id) FROM {table}").scalar() or 0
    return max(highest + 1, next_mysql_id(conn, table))
