"""Reading and checking a crontab. `test_commands.py` serves one."""

import os
import pwd
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from jobroll_admin.model.cron import parse_cron
from jobroll_executor.cli import main
from jobroll_executor.crontab import reader
from jobroll_executor.crontab.executor import declared_jobs
from jobroll_executor.crontab.reader import read_crontab


def read(text, path="tab"):
    return read_crontab(Path(path), text if isinstance(text, bytes) else text.encode(), "UTC")


def jobs(text):
    crontab = read(text)
    assert crontab.mistakes == []
    return declared_jobs(crontab)


@pytest.mark.parametrize(
    ("text", "script", "stdin"),
    [
        (r"date +\%F # a", "date +%F # a", ""),
        (r"cat%one%two \% \x", "cat", "one\ntwo % \\x\n"),
        ("cat%one%", "cat", "one\n"),
        ("cat%", "cat", ""),
        (r"echo 'a\\b\c'", r"echo 'a\b\c'", ""),
        (r"cat \\%a\\%b", "cat \\", "a\\%b\n"),
        ("-n true", "true", ""),
    ],
)
def test_a_percent_sign_starts_the_input(text, script, stdin):
    [entry] = read(f" *\t* * *  *\t{text}").entries
    assert (entry.command.arguments, entry.command.stdin) == (["/bin/sh", "-c", script], stdin)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_variable_holds_below_its_line_also_in_a_file_from_windows(encoding, monkeypatch):
    monkeypatch.setenv("OF_THE_WORKER", "x")
    lines = ["A = $HOME # é ", "@daily true", "'A'=\" b \"", "SHELL=/bin/bash", "HOME=/tmp", "E="]
    lines += ["LOGNAME=other", "@daily false"]
    first, second = (each.command for each in read("\r\n".join(lines).encode(encoding)).entries)
    assert (first.env["A"], first.env["PATH"]) == ("$HOME # é", "/usr/bin:/bin")
    assert (second.env["A"], second.env["E"], second.cwd) == (" b ", "", "/tmp")
    assert second.arguments == ["/bin/bash", "-c", "false"]
    assert second.env["LOGNAME"] == first.env["LOGNAME"]
    assert "OF_THE_WORKER" not in second.env


def test_crons_own_variables_become_job_fields():
    text = "CRON_TZ=asia/tokyo\nMAILTO=a@example.com, b\nRANDOM_DELAY=2\n@daily true\n"
    text += 'CRON_TZ=\nMAILTO=""\nTZ=Asia/Tokyo\n@daily false'
    first, second = jobs(text).values()
    assert (first["timezone"], first["jitter"]) == ("Asia/Tokyo", 120)
    assert first["notify"] == ["a@example.com", "b"]
    assert (second["timezone"], "notify" in second) == ("UTC", False)
    [warning] = read(text).warnings
    assert warning.startswith("tab, line 2: MAILTO")


@pytest.mark.parametrize(
    ("written", "declared"),
    [
        ("*/90 08 */40 Jan-MAR sat-sun", "*/60 08 */31 Jan-MAR 6-7"),
        ("-7~7 0 31 2 7", "7 0 31 2 7"),
        ("@midnight", "@midnight"),
    ],
)
def test_schedules_mean_what_they_do_to_cron(written, declared):
    assert [job["cron"] for job in jobs(f"{written} true").values()] == [declared]


ITEMS = [
    "*",
    "*/99",
    "*/0",
    "0",
    "7",
    "31",
    "5-1",
    "1-7/99",
    "5/2",
    "jul",
    "fri-sun",
    "~",
    "L",
    "_",
]


@given(st.integers(0, 4), st.lists(st.sampled_from(ITEMS), min_size=1, max_size=2))
def test_the_admin_takes_any_schedule_that_the_worker_does(position, items):
    fields = ["*"] * 5
    fields[position] = ",".join(items)
    crontab = read(f"{' '.join(fields)} true")
    assert crontab.mistakes or parse_cron(crontab.entries[0].job["cron"])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("@reboot true", "systemd"),
        ("@often true", "@hourly"),
        ("0 0 * * * root true", "user column"),
        ("@daily\twww-data\tunheard-of", "user column"),
        ("@daily unheard-of cd /srv && true", "user column"),
        ("@daily unheard-of /opt/job; rm old", "user column"),
        ("@daily unheard-of /opt/dump | gzip > old.gz", "user column"),
        ("@daily unheard-of /opt/job & /opt/other", "user column"),
        ("@daily unheard-of /opt/job $(/opt/other)", "user column"),
        ("@daily sync /opt/job", "user column"),
        ("0\xa00 * * * true", "U+00A0"),
        ("0 0 * * *\u3000true now", "U+3000"),
        ("0 0 * * * \xa0true", "U+00A0"),
        ("0 22-6 * * * true", "22-23,0-6"),
        ("60 * * * * true", "minute must be"),
        ("* * * * echo hi", "weekday must be"),
        ("0 0 9 * * * true", "five time fields"),
        ("* * * * *", "a command after"),
        ("export A=1", "NAME=value"),
        ('A="1" # why', "closing quote"),
        ("CRON_TZ=Mars/Olympus", "not a time zone"),
        ("@daily a\0", "must be text"),
    ],
)
def test_what_cannot_be_honoured_is_named_with_its_line(line, advice):
    [mistake] = read(f"# A comment\r\n\r\n{line}\n@daily true").mistakes
    assert mistake.startswith("tab, line 3: ")
    assert advice in mistake


def test_a_user_column_is_told_from_a_program():
    assert "user column" in read("@daily echo hi", "/etc/cron.d/job").mistakes[0]
    crontab = read("@daily sync -f /\n@daily nice true\n@daily cd /\n@daily unheard-of now")
    assert crontab.mistakes == []
    assert [each[:30] for each in crontab.warnings] == ["tab, line 4: unheard-of is not"]


@pytest.mark.parametrize(
    "command",
    ["nobody -s hi", "unheard-of -q || true", "unheard-of | cat", "unheard-of now > log 2>&1 &"],
)
def test_a_missing_program_does_not_stop_the_other_lines(command):
    crontab = read(f"@daily {command}")
    assert crontab.mistakes == []
    assert "not on the crontab's PATH" in crontab.warnings[0]


def test_a_link_in_cron_d_has_a_user_column(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SYSTEM_FOLDER", tmp_path)
    (tmp_path / "job").symlink_to("/opt/shop/crontab")
    assert "user column" in read("@daily unheard-of /opt/job", tmp_path / "job").mistakes[0]


def test_only_a_home_that_the_crontab_names_must_exist(monkeypatch):
    user = SimpleNamespace(pw_name="www-data", pw_dir="/nonexistent")
    monkeypatch.setattr(pwd, "getpwuid", lambda number: user)
    crontab = read("@daily true\nHOME=/missing\nSHELL=/missing\n@daily true")
    assert [each.command.cwd for each in crontab.entries] == ["/", "/missing"]
    assert [each[:17] for each in crontab.warnings] == ["tab, line 2: HOME", "tab, line 3: SHEL"]


def test_another_users_crontab_is_refused():
    [mistake] = read("@daily true", "/var/spool/cron/crontabs/someone-else").mistakes
    assert "Serve a copy of it as someone-else" in mistake


@pytest.mark.parametrize(
    ("comments", "name"),
    [
        ("# Nightly backup: DB -> S3\n# Ask Li first", "nightly-backup-db-s3"),
        ("#####\n# 清理 日志\n#####", "清理-日志"),
        ("# About this file\n#\n#Ansible: rotate", "rotate"),
        ("# Edit this file\n# m h  dom mon dow   command\n# Backup", "backup"),
        ("# Edit this file\n# m h  dom mon dow   command", None),
        ("# Backup\n", None),
        ("# Backup\nA=1", None),
        ("# Backup\n#0 2 * * mon old secret", None),
        ("## off: */5 * * * * old", None),
        ("# @daily old", None),
        ("# Backup\n#0 2 * * mon  true\n# @hourly true", "backup"),
        ("# min\thour\tday\tmonth\tweekday\tcommand", None),
        ("#Ansible: None", None),
        ("# TOKEN=secret", None),
        ("# curl https://example.com/secret", None),
    ],
)
def test_a_name_comes_from_a_comment_that_describes_the_line(comments, name):
    assert list(jobs(f"{comments}\n@daily true")) == ([name] if name else list(jobs("@daily true")))


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("/opt/bin/backup.sh secret", "backup.sh"),
        ("cd /srv && KEY='a secret' nice ./report > /dev/null", "report"),
        ("test -x /a || ( cd / && run-parts /b )", "run-parts"),
        ("KEY=`echo a secret b` true", "command"),
        ("KEY=$(echo secret) true", "command"),
        ("'unclosed secret", "command"),
    ],
)
def test_a_name_otherwise_comes_from_the_program(command, program):
    [name] = jobs(f"@daily {command}")
    assert name[:-7] == program


def test_names_survive_moves_and_new_schedules():
    lines = ["# Sync\n1 * * * * echo a", "# Sync\n2 * * * * echo b", "3 * * * * echo c"]
    lines += ["4 * * * * echo d", "5 * * * * echo d"]
    before = jobs("\n".join(lines))
    assert len(before) == len(lines)
    assert jobs("\n".join(reversed(lines))) == before
    assert list(jobs("\n".join(lines).replace("* * * *", "0 * * *"))) == list(before)


@pytest.mark.parametrize(
    ("first", "changed", "second"),
    [("0 9 * * *", "30 10 * * *", "0 17 * * *"), ("0 6 * * 1-5", "0 11 * * 1-5", "0 8 * * 6")],
)
def test_lines_with_one_command_keep_their_jobs(first, changed, second):
    def schedules(*crons):
        declared = jobs("\n".join(f"{cron} true" for cron in crons))
        return {job["cron"]: name for name, job in declared.items()}

    names = schedules(first, second)
    assert schedules(second, changed) == {changed: names[first], second: names[second]}
    commented = jobs(f"# B\n{second} true\n# A\n{first} true")
    assert [commented[name]["renamed_from"] for name in "ab"] == [[names[first]], [names[second]]]


def test_check_lists_the_jobs_and_exits_with_1_on_a_mistake(tmp_path):
    tab = tmp_path / "tab"
    tab.write_text("# Report\n30 6 * * * true\n@reboot true\n")
    failed = CliRunner().invoke(main, ["check", "--crontab", str(tab), "--timezone", "Asia/Tokyo"])
    assert failed.exit_code == 1
    assert "06:30:00 JST" in failed.stdout
    assert "line 3: @reboot" in failed.stderr


def test_the_zone_is_the_hosts():
    code = "from jobroll_executor.crontab.executor import choose_zone; print(choose_zone(None))"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TZ": "IST-5:30"}, capture_output=True
    )
    assert b"Give --timezone" in done.stderr
