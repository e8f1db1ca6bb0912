"""`jobroll import-xxl` and `jobroll resume-imported`."""

from hashlib import md5, sha256

import pytest
from click.testing import CliRunner

from harness.admin import PASSWORD
from harness.xxl_database import OldDatabase
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.errors import Unauthenticated
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.services.accounts.sessions import principal_for_session, sign_in
from jobroll_admin.services.accounts.users import delete_user, find_user
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.editor import delete_jobs, set_enabled
from jobroll_admin.services.jobs.queries import list_jobs
from jobroll_admin.services.jobs.scripts import get_script, list_versions
from jobroll_admin.xxl.migration.differences import differences_of
from jobroll_executor.cli import main
from tests.support.world import World


class Importer:
    def __init__(self, ctx, old):
        self.ctx, self.old = ctx, old

    def invoke(self, *arguments, **options):
        settings = self.ctx.settings
        env = {"JOBROLL_DATABASE_URL": settings.database, "JOBROLL_DATA_DIR": settings.data_dir}
        env = {name: str(value) for name, value in env.items()}
        return CliRunner(env=env).invoke(main, arguments, catch_exceptions=False, **options)

    def run(self, *arguments, zone="Asia/Shanghai"):
        result = self.invoke("import-xxl", self.old.url, "--timezone", zone, *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    def resume(self, *arguments):
        return self.invoke("resume-imported", *arguments).stdout

    @property
    def jobs(self):
        return {job.id: job.spec for job in list_jobs(self.ctx, SYSTEM).items}

    @property
    def apps(self):
        return {app.name: app for app in list_apps(self.ctx, SYSTEM)}


def under(report, words):
    """The ids in the part of the report whose heading has these words."""
    parts = [part.splitlines() for part in report.split("\n\n") if part]
    return [int(line.split()[1]) for part in parts if words in part[0] for line in part[1:]]


@pytest.fixture
def old(server):
    return OldDatabase(server("mariadb").create_database())


@pytest.fixture
def importer(make_ctx, old):
    return Importer(make_ctx(), old)


@pytest.mark.parametrize("generation", ["2.2.0", "2.4.2", "master"])
def test_a_job_of_any_generation_arrives_paused_with_its_id(make_ctx, server, generation):
    importer = Importer(make_ctx(), OldDatabase(server("mariadb").create_database(), generation))
    policies = {"executor_route_strategy": "CONSISTENT_HASH", "executor_fail_retry_count": 2}
    importer.old.jobs({"id": 41, "job_desc": "对账\n", "alarm_email": "A@example.com"} | policies)
    assert "Imported 1 job, 1 app and 0 users" in importer.run()
    job = importer.jobs[41]
    assert (job.app, job.name, job.handler, job.owner) == ("billing", "对账", "settle", "Li")
    assert (job.cron, job.timezone, job.enabled) == ("0 0 12 * * ?", "Asia/Shanghai", False)
    assert (job.route, job.retries, job.misfire, job.notify) == (
        "hash",
        2,
        "skip",
        ["a@example.com"],
    )
    assert (importer.apps["billing"].id, importer.apps["billing"].title) == (7, "对账")


def test_ids_are_kept_and_new_ones_start_above_the_old(make_ctx, database, server, old):
    # A database of its own, since the sequences stay moved.
    url = {} if database == "sqlite" else {"database_url": server(database).create_database()}
    importer = Importer(make_ctx(**url), old)
    world = World(importer.ctx)
    for app in ("early", "billing"):
        world.join(app=app)
    old.add("group", {"id": 1, "app_name": "shipping"})
    old.jobs({"id": 5000, "glue_type": "GLUE_SHELL", "glue_source": "true"})
    old.add("log", {"id": 2**33})
    old.clear_log()
    importer.run()
    new_job = world.job(app="late")
    ids = {name: app.id for name, app in importer.apps.items()}
    assert (ids["shipping"], ids["billing"]) == (1, 7)
    assert min(ids["early"], ids["late"]) > 100
    assert new_job > 6000
    [run] = world.trigger(5000)
    assert run > 2**33 + 10**8
    importer.run()
    assert world.trigger(5000)[0] < run + 10


def test_one_command_resumes_what_was_running_and_only_once(importer, old):
    old.add("group", {"id": 8, "app_name": "shipping"})
    old.jobs({"id": 1}, {"id": 2, "trigger_status": 0}, {"id": 3, "job_group": 8})
    importer.run()
    assert importer.resume("--app", "shipping") == "Resumed 1 job.\n"
    assert importer.resume() == "Resumed 1 job.\n"
    assert {id for id, job in importer.jobs.items() if job.enabled} == {1, 3}
    set_enabled(importer.ctx, SYSTEM, [1], False)
    assert importer.resume() == "No job is left to resume.\n"


def test_a_stopped_child_follows_its_parents_and_not_its_own_schedule(importer, old):
    old.jobs(
        {"id": 1, "trigger_status": 0, "schedule_conf": "* * * * * ?"},
        {"id": 2, "child_jobid": "1, 99,x"},
        {"id": 3, "child_jobid": "1", "executor_route_strategy": "SHARDING_BROADCAST"},
    )
    report = importer.run()
    for words in ("still fires it as a child", "fired it for each", "all its parent's shards"):
        assert under(report, words) == [1]
    assert under(report, "Its child") == [2, 2]
    importer.resume()
    world = World(importer.ctx)
    world.join()
    assert world.get_job(1).next_at is None
    run = world.start(2)
    world.finish(run)
    assert [each.triggered_by for each in world.runs(1)] == ["parents"]
    assert "queued" in world.states(1)


def test_a_cycle_is_broken_at_the_job_that_starts_it(importer, old):
    stopped = {"trigger_status": 0}
    old.jobs(
        {"id": 1, "child_jobid": "2"} | stopped,
        {"id": 2, "child_jobid": "1"},
        {"id": 3, "child_jobid": "3"},
    )
    assert under(importer.run(), "would be a cycle") == [1, 3]
    assert [importer.jobs[id].after_any for id in (1, 2, 3)] == [[2], [], []]


def test_a_dry_run_reports_each_difference_and_changes_nothing(importer, old):
    old.jobs(
        {"id": 1},
        {"id": 2, "job_desc": "job 1"},
        {"id": 3, "schedule_conf": "0 30 2 * * ?"},
        {"id": 4, "schedule_conf": "0 30 1 * * ?"},
        {"id": 5, "schedule_conf": "0 0 12 L * ? * extra"},
        {"id": 6, "schedule_conf": "0 0 12 1W,15W * ?"},
        {"id": 7, "executor_route_strategy": "ROUND"},
        {"id": 8, "executor_fail_retry_count": 500, "alarm_email": "a@example.com,nobody"},
    )
    report = importer.run("--dry-run", zone="America/New_York")
    for words, ids in {
        "its id is added": [2],
        "clocks go forward": [3],
        "clocks go back": [4],
        "follows the year": [5],
        "skip some": [5, 6],
        "only the first": [6],
        "one at a time": [7],
        "at most 100": [8],
        "No alarm goes to nobody": [8],
        "smtp_url": [8],
    }.items():
        assert under(report, words) == ids, words
    assert "  job 1 " not in report
    assert (importer.jobs, importer.apps) == ({}, {})
    importer.run()
    assert importer.jobs[2].name == "job 1 #2"


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        # Each was compared with the times that XXL-JOB 2.4.0, 2.4.2, 3.1.1 and 3.4.2 work out.
        ("0 0 9\uff0c18 * * ?", "full-width"),
        ("0 0\uff0f5 9 * * ?", "full-width"),
        ("0 0 9 ? * monday-friday", "over three letters"),
        ("0 0 9 ? * FRIDAYL", "over three letters"),
        ("0 0 9 ? * FRIDAY#3", "over three letters"),
        ("0 0 9 1 JUNE-AUG ?", "over three letters"),
        ("0 0 9 31W * ?", "lacks the day"),
        ("0 0 9 * * MON", "never fired"),
        ("0 0 9 ? * MON-6", "never fired"),
        ("0 0 9 ? * MON-FRIDAY", None),
        ("0 0 9 ? APRIL MONDAY,FRIDAY", None),
        ("0 0 9 ? * FRIL", None),
        ("0 0 9 28W * ?", None),
    ],
)
def test_a_cron_that_xxl_job_reads_another_way_is_reported(cron, words):
    spec = parse_spec({"app": "a", "name": "n", "handler": "h", "cron": cron, "route": "first"})
    notes = list(differences_of(spec, 0, may_skip_months=False))
    assert [words in note for note in notes] == ([True] if words else [])


def test_a_bad_row_is_reported_and_a_second_import_brings_only_what_is_new(importer, old):
    old.jobs(
        {"id": 1, "child_jobid": "2"},
        {"id": 2, "schedule_conf": "0 0 25 * * ?"},
        {"id": 3, "job_group": 404},
        {"id": 4, "executor_route_strategy": None},
        {"id": 5},
    )
    assert under(importer.run(), "Left out. ") == [2, 3, 4]
    delete_jobs(importer.ctx, SYSTEM, [5])
    old.change_job(1, author="Wang")
    old.change_job(2, schedule_conf="0 0 23 * * ?")
    report = importer.run()
    assert under(report, "has changed") == [1]
    assert "Imported 1 job, 0 apps" in report
    assert {id: (j.owner, j.after_any) for id, j in importer.jobs.items()} == {
        1: ("Li", []),
        2: ("Li", [1]),
    }


def test_a_strict_import_brings_every_row_or_none(importer, old):
    old.jobs({"id": 1, "glue_type": "GLUE_SHELL"}, {"id": 2, "job_group": 404})
    result = importer.invoke("import-xxl", old.url, "--timezone", "UTC", "--strict")
    assert (result.exit_code, under(result.stdout, "Left out. "), importer.jobs) == (1, [2], {})
    old.change_job(2, job_group=7)
    assert "Imported 2 jobs" in importer.run("--strict")


def test_a_second_import_reports_a_job_that_was_stopped_but_not_one_that_only_fired(importer, old):
    old.jobs({"id": 1}, {"id": 2})
    importer.run()
    old.change_job(1, trigger_status=0)
    old.change_job(2, trigger_next_time=1)
    assert under(importer.run(), "has changed") == [1]


def test_a_second_import_counts_every_job_that_is_left_to_resume(importer, old):
    old.jobs({"id": 1}, {"id": 2}, {"id": 3, "trigger_status": 0})
    assert "resume the 2 that" in importer.run()
    old.jobs({"id": 4})
    assert "resume the 3 that" in importer.run()
    assert importer.resume() == "Resumed 3 jobs.\n"
    assert "resume-imported" not in importer.run()


def test_a_clash_of_ids_imports_nothing(importer, old):
    mine = World(importer.ctx).job("mine", app="here")
    old.jobs({"id": mine}, {"id": mine + 1})
    result = importer.invoke("import-xxl", old.url, "--timezone", "UTC")
    assert result.exit_code == 1
    assert f"clash with other jobs here: {mine} (here/mine)." in result.output
    assert (list(importer.jobs), list(importer.apps)) == ([mine], ["here"])


def test_scripts_come_with_their_history(importer, old):
    old.jobs({"id": 1, "glue_type": "GLUE_SHELL", "glue_source": "new\r\n", "executor_handler": ""})
    old.add("logglue", *({"job_id": 1, "glue_source": text} for text in ("old", "", "new\r\n")))
    importer.run()
    versions = list_versions(importer.ctx, SYSTEM, 1)
    assert [get_script(importer.ctx, SYSTEM, 1, v.id).source for v in versions] == ["new\n", "old"]
    assert World(importer.ctx).get_job(1).script_id == versions[0].id


def test_a_fixed_rate_keeps_its_beat(importer, old):
    rate = {"schedule_type": "FIX_RATE", "schedule_conf": "3600"}
    old.jobs({"id": 1, "trigger_next_time": 1_700_000_123_456} | rate)
    importer.run()
    assert importer.jobs[1].schedule().next_after(1_700_000_123_456) == 1_700_003_723_000


def test_addresses_and_tokens_of_apps_come_too(make_ctx, server):
    importer = Importer(make_ctx(), OldDatabase(server("mariadb").create_database(), "master"))
    manual = {"address_type": 1, "address_list": "http://127.0.0.1:1/ ,nowhere"}
    importer.old.add("group", {"id": 2, "access_token": "its-own-token"} | manual)
    importer.old.add("group", {"id": 9, "app_name": "sample", "access_token": "default_token"})
    importer.old.add("group", {"id": 10})
    importer.old.jobs({"id": 1, "job_group": 10})
    assert "an address of app 2" in importer.run()
    assert {name: (app.addresses, app.has_own_token) for name, app in importer.apps.items()} == {
        "billing": ([], False),
        "billing-2": (["http://127.0.0.1:1/"], True),
        "sample": ([], False),
    }
    assert importer.jobs[1].app == "billing"


def test_passwords_keep_working_except_the_shipped_one(importer, old):
    old.add(
        "user",
        {"username": "admin", "password": md5(b"theirs").hexdigest(), "role": 1},
        {"username": "li", "password": md5(b"old").hexdigest(), "permission": "7,404"},
        {"username": "wang", "password": sha256(b"newer").hexdigest(), "role": 1},
        {"username": "lazy", "password": md5(b"123456").hexdigest()},
    )
    assert "makes a new one.\n  user lazy" in importer.run()

    def who(name, password):
        session = sign_in(importer.ctx, name, password, None, "xxl")
        return principal_for_session(importer.ctx, session, "xxl")

    assert who("li", "old").grants == {"billing": "editor"}
    assert who("wang", "newer").is_admin
    assert who("admin", PASSWORD).is_admin
    with pytest.raises(Unauthenticated):
        who("lazy", "123456")

    delete_user(importer.ctx, SYSTEM, find_user(importer.ctx, SYSTEM, "li").id)
    assert "not brought back.\n  user li" in importer.run()


def test_it_asks_for_the_time_zone(importer, old):
    old.jobs({"id": 1})
    assert "Give --timezone" in importer.invoke("import-xxl", old.url).output
    importer.invoke("import-xxl", f"jdbc:{old.url}?useUnicode=true", input="asia/tokyo\n")
    assert importer.jobs[1].timezone == "Asia/Tokyo"


def test_an_account_that_can_only_read_will_do_and_no_error_shows_its_password(
    importer, old, server
):
    name = old.url.rpartition("/")[2]
    server("mariadb").execute(f"GRANT SELECT ON {name}.* TO {name}@localhost IDENTIFIED BY 'hush'")
    reader = old.url.replace("root@", f"{name}:hush@")
    for url, words in {
        reader: "Imported 0 jobs",
        reader + "_absent": "Cannot read XXL-JOB's database",
        reader.replace("mysql", "postgresql"): "must look like mysql://",
    }.items():
        output = importer.invoke("import-xxl", url, "--timezone", "UTC").output
        assert words in output
        assert "hush" not in output
