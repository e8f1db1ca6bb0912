import json

import pytest
from click import unstyle
from hypothesis import example, given
from hypothesis import strategies as st

from jobroll_executor import JobrollError
from jobroll_executor.cli.files import to_yaml
from jobroll_executor.cli.yaml_reader import read_documents

FILE = """\
x-shared: &shared {app: APP, handler: work, retries: 010}
jobs:
  - <<: *shared
    name: on
    params: 08:30
    owner: 1.10
    cron: "*/5 * * * *"
    exclude_dates: [2030-01-01]
    enabled: no
---
- {<<: *shared, name: 2024, params: 007, owner: 张三, retries: ~, after: [on]}
- {<<: *shared, name: last, after: [2024]}
"""
BOMB = "a: &a0 [x]\n" + "".join(f"k{n}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(10))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_means_what_it_looks_like(jobroll, admin, app, tmp_path, encoding):
    file = tmp_path / "jobs.yaml"
    file.write_text(FILE.replace("APP", app), encoding, newline="\r\n")
    assert "Would create 3 jobs" in jobroll("apply", file, "--dry-run").stdout
    assert "Created 3 jobs" in jobroll("apply", file).stdout
    third, second, first = admin.get("/jobs", app=app)["items"]
    fields = "name", "params", "owner", "retries", "enabled", "after"
    assert [first[name] for name in fields] == ["on", "08:30", "1.10", 10, False, []]
    assert [second[name] for name in fields] == ["2024", "007", "张三", 0, True, [first["id"]]]
    assert third["after"] == [second["id"]]


def test_an_export_applies_as_no_change_and_an_edit_as_its_difference(jobroll, app, tmp_path):
    jobroll("apply", "-", input=FILE.replace("APP", app))
    exported = jobroll("export", "--app", app).stdout
    assert "No changes: 3 jobs" in jobroll("apply", "-", input=exported).stdout
    as_json = tmp_path / "jobs.JSON"
    as_json.write_text(jobroll("export", "--app", app, "--json").stdout, "utf-8-sig")
    assert json.loads(jobroll("apply", as_json, "--json").stdout)["unchanged"] == 3
    edited = exported.replace("*/5", "*/9").replace("enabled: false", "enabled: true")
    assert unstyle(jobroll("apply", "-", input=edited).stdout).splitlines() == [
        f"~ {app}/on",
        '    cron: "*/5 * * * *" -> "*/9 * * * *"',
        f"{app}/on stays paused, until `jobroll resume`.",
        "Created 0 jobs and updated 1; 2 unchanged.",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("job:\n- name: a", "job is not known at the top"),
        ("jobs:\n  name: a", "dash"),
        ("- {app: a, name: b, handler: c, timeout: 1:30}", "Job 1 (b): timeout"),
        ("- {app: a, name: b, handler: c, shards: {x: 1}}", "Job 1 (b): shards"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(jobroll, text, cause):
    assert cause in jobroll("apply", "-", input=text, exits=1).stderr


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"- cron: a\n  cron: b", "line 2, column 3: cron is given twice"),
        (b"- cron: */5 * * * *", "Put quotes around"),
        (b"- cron: * * * * *", "Put quotes around"),
        (b"- params: !important", "put quotes around"),
        (b"- &a [*a]", "no anchor &a"),
        (b"- <<: text", "sets of fields"),
        (b"- [a]: b", "must be text"),
        ("- owner: 张三".encode("gbk"), "UTF-8"),
        (b"[" * 100_000, "nest"),
        (b"[" * 50 + b"]" * 50, "nested"),
        (BOMB.encode(), "aliases expand"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_yaml_that_would_mislead_or_explode_is_refused(data, cause):
    with pytest.raises(JobrollError, match=cause):
        read_documents(data)


@given(st.text() | st.text(" \n\r\t\x85\u2028\ufeff#:'\"-~a"))
@example("null")
def test_any_text_is_read_back_as_it_was_exported(text):
    assert read_documents(to_yaml({"params": text})) == [{"params": text}]


def test_an_object_given_as_params_has_the_types_that_json_would_give_it():
    [job] = read_documents(b'{shards: 2, params: {n: 1, all: [true, "2", 007, on, 1.5]}}')
    assert job == {"shards": "2", "params": {"n": 1, "all": [True, "2", "007", "on", 1.5]}}
