"""A database shaped like XXL-JOB's, in any generation, for the import to read."""

from contextlib import closing
from datetime import datetime

from sqlalchemy import Column, DateTime, Integer, MetaData, String, Table, Text, insert, update
from sqlalchemy.dialects.mysql import BIGINT

from jobroll_admin.db.database import Database

JOB = {
    "job_group": 7,
    "job_desc": "settle",
    "add_time": datetime(2024, 1, 2, 3, 4, 5),  # noqa: DTZ001
    "author": "Li",
    "alarm_email": None,
    "schedule_type": "CRON",
    "schedule_conf": "0 0 12 * * ?",
    "misfire_strategy": "DO_NOTHING",
    "executor_route_strategy": "FIRST",
    "executor_handler": "settle",
    "executor_param": None,
    "executor_block_strategy": "SERIAL_EXECUTION",
    "executor_timeout": 0,
    "executor_fail_retry_count": 0,
    "glue_type": "BEAN",
    "glue_source": "",
    "glue_remark": "",
    "child_jobid": "",
    "trigger_status": 1,
    "trigger_next_time": 0,
}
GROUP = {"app_name": "billing", "title": "对账", "address_type": 0, "address_list": None}
USER = {"username": "li", "password": "", "role": 0, "permission": None}
VERSION = {"job_id": 0, "glue_type": "GLUE_SHELL", "glue_source": "", "glue_remark": ""}
DEFAULTS = {
    "info": JOB,
    "group": GROUP,
    "user": USER,
    "logglue": VERSION | {"add_time": JOB["add_time"]},
    "log": {},
}
# How a generation's columns differ from those of 2.3.0 to 3.1.1. None drops one.
RENAMED = {
    "2.2.0": {"schedule_conf": "job_cron", "schedule_type": None, "misfire_strategy": None},
    "2.4.2": {},
    "master": {"job_desc": "name", "title": "name"},
}


class OldDatabase:
    def __init__(self, url, generation="2.4.2"):
        self.url, self._renamed = url, RENAMED[generation]
        self._tables, metadata = {}, MetaData()
        for name, row in DEFAULTS.items():
            extra = {"access_token": None} if (name, generation) == ("group", "master") else {}
            columns = [Column(*column(*pair)) for pair in self._spell(row | extra).items()]
            key = Column("id", BIGINT, primary_key=True)
            table = Table(f"xxl_job_{name}", metadata, key, *columns, mysql_charset="utf8mb4")
            self._tables[name] = table
        self._write(metadata.create_all)
        self.add("group", {"id": 7})

    def add(self, table, *rows):
        rows = [self._spell(DEFAULTS[table] | row) for row in rows]
        self._write(lambda conn: conn.execute(insert(self._tables[table]), rows))

    def jobs(self, *rows):
        """Unless told otherwise, each is running and has a description of its own."""
        self.add("info", *({"job_desc": f"job {row['id']}"} | row for row in rows))

    def change_job(self, id, **values):
        info = self._tables["info"]
        self._write(lambda conn: conn.execute(update(info).where(info.c.id == id).values(values)))

    def clear_log(self):
        self._write(lambda conn: conn.execute(self._tables["log"].delete()))

    def _spell(self, row):
        return {name: v for key, v in row.items() if (name := self._renamed.get(key, key))}

    def _write(self, work):
        with closing(Database(self.url)) as db:
            db.write(work)


def column(name, value):
    if name == "glue_source":
        return name, Text
    kinds = {int: BIGINT if name.endswith("time") else Integer, datetime: DateTime}
    return name, kinds.get(type(value), String(512))
