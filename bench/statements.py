"""Each statement that an admin issues and how many rows it read, by the database's own count."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from bench.jobroll import Jobroll

Log = Callable[[], Iterator[tuple[str, int]]]

# SQLite counts the steps of its virtual machine. The tightest scan takes this many for a row.
_STEPS_PER_ROW = 3
_LITERAL = re.compile(r"'(?:[^'\\]|\\.|'')*'|(?<!\w)[-$]?\d+|\bNULL\b")
_REPEATS = [re.compile(each) for each in (r"(\?)(?:, ?\?)+", r"(\(\?\))(?:, ?\(\?\))+")]
_REPEATS += [re.compile(r"( WHEN \? THEN \?)+"), re.compile(r"( UNION ALL ).*")]


def start_log(admin: Jobroll, conn: Connection) -> Log:
    """It covers nodes that start from now on. `conn` must commit by itself."""
    start = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}[conn.dialect.name]
    return start(admin, conn)


def most_read(log: Iterable[tuple[str, int]]) -> dict[str, int]:
    """For each statement, whatever its values, the most rows that it read at one time."""
    most: dict[str, int] = {}
    for statement, rows in log:
        shape = " ".join(_LITERAL.sub("?", statement).split())
        if shape.startswith(("SELECT", "INSERT", "UPDATE", "DELETE")):
            for repeat in _REPEATS:
                shape = repeat.sub(r"\1", shape)
            most[shape] = max(rows, most.get(shape, 0))
    return most


def _sqlite(admin: Jobroll, conn: Connection) -> Log:
    trace = admin.folder / "trace"
    admin.env["PYTHONPATH"] = str(Path(__file__).with_name("sqlite_trace"))
    admin.env["SQLITE_TRACE"] = str(trace)

    def read() -> Iterator[tuple[str, int]]:
        with trace.open() as lines:
            for statement, steps in map(json.loads, lines):
                yield statement, steps // _STEPS_PER_ROW

    return read


def _postgresql(admin: Jobroll, conn: Connection) -> Log:
    log = Path(conn.exec_driver_sql("SHOW data_directory").scalar_one()).with_name("log")
    start = log.stat().st_size
    options = {"min_duration": 0, "analyze": 1, "buffers": 1, "timing": 0, "format": "json"}
    settings = [f"auto_explain.log_{name} = {value}" for name, value in options.items()]
    for setting in ["session_preload_libraries = auto_explain", *settings]:
        conn.exec_driver_sql(f"ALTER DATABASE {conn.engine.url.database} SET {setting}")

    def read() -> Iterator[tuple[str, int]]:
        for text in re.findall(rb"plan:\n((?:\t.*\n)+)", log.read_bytes()[start:]):
            entry = json.loads(text)
            plan = entry["Plan"]
            # Entries that an index scan passes over are not counted as rows, but their pages are.
            pages = plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
            yield entry["Query Text"], max(_rows_scanned(plan), pages)

    return read


def _rows_scanned(plan: dict[str, Any]) -> int:
    each_loop = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    own: int = round(each_loop * plan["Actual Loops"]) if "Relation Name" in plan else 0
    return own + sum(map(_rows_scanned, plan.get("Plans", ())))


def _mysql(admin: Jobroll, conn: Connection) -> Log:
    # Rows that a pushed-down condition rejects would go uncounted.
    conn.exec_driver_sql(
        "SET GLOBAL optimizer_switch = 'index_condition_pushdown=off', GLOBAL long_query_time = 0,"
        " GLOBAL log_output = 'TABLE', GLOBAL slow_query_log = ON"
    )

    def read() -> Iterator[tuple[str, int]]:
        conn.exec_driver_sql("SET GLOBAL slow_query_log = OFF")
        yield from conn.exec_driver_sql(
            "SELECT CAST(sql_text AS CHAR), rows_examined FROM mysql.slow_log"
        ).tuples()

    return read
