"""The example Django project on PostgreSQL, with one more app whose handlers probe the ORM."""

import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import requests

from harness.admin import JOBROLL
from harness.waiting import free_port, wait_for
from tests.executor.harness import App, Worker

EXAMPLE = Path(__file__).parents[2] / "examples/django_site"

SETTINGS = """
INSTALLED_APPS += ["probe"]
TASKS = {"default": {"BACKEND": "jobroll_executor.django_tasks.JobrollBackend",
                     "QUEUES": ["default", "mail"],
                     "OPTIONS": {"executor": "mysite.jobs.executor"}}}
DATABASES["default"]["CONN_MAX_AGE"] = None
LOGGING = {"version": 1, "root": {"level": "INFO", "handlers": ["console"]},
           "handlers": {"console": {"class": "logging.StreamHandler"}}}
"""
JOBS = """
import asyncio, threading
from asgiref.sync import sync_to_async
from concurrent.futures import ThreadPoolExecutor
from django.db import connection
from mysite.jobs import executor

def backend_pid():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]

PID_AT_IMPORT = backend_pid()
both_runs, lasting_thread = threading.Barrier(2, timeout=30), ThreadPoolExecutor(1)

@executor.handler(process=True)
def in_process():
    assert backend_pid() != PID_AT_IMPORT

@executor.handler
async def side_by_side():
    await sync_to_async(both_runs.wait)()

@executor.handler
async def in_lasting_thread():
    await sync_to_async(backend_pid, thread_sensitive=False, executor=lasting_thread)()

executor.management_command("greet Ada", cron="0 0 1 1 *")
"""
TASKS = """
from django.dispatch import receiver
from shop.models import Cart
try:
    from django.tasks import exceptions, signals, task
except ImportError:
    from django_tasks import exceptions, signals, task

@receiver(signals.task_finished)
def on_finished(task_result, **_):
    print("Finished", task_result.id, task_result.status, Cart.objects.count())

@task(priority=3)
def add(a, b=0):
    return {"sum": (a + b,)}

@task
async def count(exists):
    return await Cart.objects.filter(pk=-1).aexists() == exists

@task(takes_context=True, job={"retries": 1, "retry_delay": 0})
def flaky(context, failures):
    if context.attempt <= failures:
        raise exceptions.TaskResultMismatch("Not yet") if context.attempt > 1 else KeyError(1)
    return context.task_result.id

@task(job={"retries": 1})
def not_json():
    return object()
"""
ENQUEUER = """
import asyncio, datetime, time, pytest
from django.utils import timezone
from probe.tasks import add, count, exceptions, flaky, not_json

def finished(result):
    while not result.is_finished:
        time.sleep(0.02)
        result.refresh()
    return result

done = finished(add.using(queue_name="mail").enqueue(1, b=2))
assert (done.status, done.return_value, done.attempts) == ("SUCCESSFUL", {"sum": [3]}, 1)
assert done.enqueued_at <= done.started_at <= done.finished_at
again = add.get_result(done.id)
assert (again.args, again.kwargs, again.task) == ([1], {"b": 2}, add.using(queue_name="mail"))
assert finished(asyncio.run(count.aenqueue(False))).return_value is True

mended, failed = finished(flaky.enqueue(1)), finished(flaky.enqueue(2))
assert (mended.return_value, mended.attempts, failed.status) == (mended.id, 2, "FAILED")
assert [e.exception_class for e in failed.errors] == [KeyError, exceptions.TaskResultMismatch]
assert len(finished(not_json.enqueue()).errors) == 1

later = add.using(run_after=timezone.now() + datetime.timedelta(days=3), priority=-7)
waiting = add.get_result(later.enqueue(1).id)
assert (waiting.status, waiting.task) == ("READY", later)
pytest.raises(TypeError, add.enqueue)
pytest.raises(exceptions.TaskResultMismatch, count.get_result, done.id)
for unknown in "999999", "../jobs":
    pytest.raises(exceptions.TaskResultDoesNotExist, add.get_result, unknown)
print(done.id, waiting.id)
"""
COMMAND = """
from django.core.management import BaseCommand, CommandError

class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("names", nargs="+")
        parser.add_argument("--word", default="Hello")

    def handle(self, names, word, **options):
        if "nobody" in names:
            raise CommandError("Nobody is there")
        self.stdout.write(f"{word}, {' and '.join(names)}")
"""
TESTS = """
from django.test import TestCase
from jobroll_executor import JobrollError
from jobroll_executor.testing import capture_tasks, run_handler
from probe.tasks import add
from shop.jobs import expire_carts
from shop.models import Cart
import mysite.wsgi

class Carts(TestCase):
    def test_old_carts_expire(self):
        Cart.objects.create()
        assert run_handler(expire_carts, {"days": -1}).message == "Deleted 1 carts"
        assert Cart.objects.count() == 0

    def test_tasks_are_captured_or_refused(self):
        self.assertRaisesRegex(JobrollError, "in a test run", add.enqueue, 1)
        with capture_tasks(run=True):
            assert add.get_result(add.enqueue(1, 2).id).return_value == {"sum": [3]}
"""


class Project:
    def __init__(self, folder, admin, postgres):
        self.folder, self.url = folder, postgres.create_database()
        self.env = admin.env | {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(postgres.port),
            "PGUSER": "jobroll",
            "PGDATABASE": self.url.rpartition("/")[2],
        }
        shutil.copytree(EXAMPLE, folder)
        with (folder / "mysite/settings.py").open("a") as file:
            file.write(SETTINGS)
        (folder / "probe/management/commands").mkdir(parents=True)
        (folder / "probe/management/commands/greet.py").write_text(COMMAND)
        (folder / "probe/jobs.py").write_text(JOBS)
        (folder / "probe/tasks.py").write_text(TASKS)
        (folder / "shop/tests.py").write_text(TESTS)
        self.manage("migrate")

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    def manage(self, *arguments):
        return self.run(sys.executable, "-m", "django", *arguments, "--settings=mysite.settings")

    def start(self, *command):
        return Worker(command, self.env, self.folder, self.folder / "output.log")

    def on_other_connections(self, expression):
        with psycopg.connect(self.url) as conn:
            others = "datname = current_database() AND pid != pg_backend_pid()"
            clients = "backend_type = 'client backend'"
            query = f"SELECT {expression} FROM pg_stat_activity WHERE {others} AND {clients}"
            return conn.execute(query).fetchall()


@pytest.fixture(scope="module")
def project(admin, server, tmp_path_factory):
    return Project(tmp_path_factory.mktemp("django") / "site", admin, server("postgres"))


@pytest.fixture(scope="module")
def site(admin):
    return App(admin, "site")


def test_the_projects_own_tests_run_handlers_and_reach_no_admin(project, site):
    jobs_before = site.jobs()
    assert "Ran 2 tests" in project.manage("test", "shop").stderr
    assert site.jobs() == jobs_before


def test_one_handler_is_called_with_no_admin(project):
    assert project.run(*JOBROLL, "call", "mysite.jobs:greet").stdout.startswith("Hello, Ada\n")


class TestUnderJobrollWorker:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def worker(project, site):
        worker = project.start(*JOBROLL, "worker", "mysite.jobs")
        try:
            worker.ready()
            wait_for(site.jobs)
            yield
        finally:
            worker.stop()
            print(worker.output)

    def test_each_apps_jobs_are_found(self, site):
        assert site.jobs().keys() >= {"clearsessions", "count_carts", "expire_carts", "greet"}

    @pytest.mark.parametrize("job", ["expire_carts", "count_carts", "clearsessions", "in_process"])
    def test_a_run_leaves_no_connection_to_go_stale(self, project, site, job):
        assert site.ending(site.trigger(job))[0] == "succeeded"
        wait_for(lambda: not project.on_other_connections("pid"), "the connection to close")

    def test_djangos_own_tasks_are_deferred_retried_and_read_back(self, project, site):
        done, waiting = project.manage("shell", "-c", ENQUEUER).stdout.split()[-2:]
        assert site.log(done).count(f"Finished {done} SUCCESSFUL") == 1
        assert (site.run(waiting)["state"], site.run(waiting)["priority"]) == ("queued", -7)
        assert site.jobs()["probe.tasks.add"]["priority"] == 3

    def test_async_runs_do_not_queue_for_one_orm_thread(self, site):
        runs = [site.trigger("side_by_side") for _ in range(2)]
        assert [site.ending(run)[0] for run in runs] == ["succeeded"] * 2

    def test_a_thread_that_outlives_its_run_reconnects(self, project, site):
        def run():
            return site.ending(site.trigger("in_lasting_thread"))[0]

        assert run() == "succeeded"
        assert project.on_other_connections("pg_terminate_backend(pid, 10000)") == [(True,)]
        assert [run(), run()] == ["failed", "succeeded"]
        project.on_other_connections("pg_terminate_backend(pid, 10000)")

    def test_a_management_command_takes_arguments_and_options_from_the_params(self, site):
        logs = {
            "": "Hello, Ada\n",
            "'Grace H' --word Hi": "Hi, Ada and Grace H\n",
            ' {"word": "Hei"}': "Hei, Ada\n",
        }
        for params, log in logs.items():
            run = site.trigger("greet", params)
            assert (site.ending(run)[0], site.log(run)) == ("succeeded", log)
        for params, cause in ("nobody", "Nobody is there"), ("'", "No closing quotation"):
            state, message = site.ending(site.trigger("greet", params))
            assert state == "failed"
            assert cause in message


def test_embedded_in_gunicorn_it_shares_the_sites_database(project, site):
    address = f"127.0.0.1:{free_port()}"
    server = project.start(sys.executable, "-m", "gunicorn", "-b", address, "mysite.wsgi")
    try:
        server.ready()
        wait_for(site.jobs)
        requests.post(f"http://{address}/carts", timeout=60).raise_for_status()
        assert site.ending(site.trigger("count_carts")) == ("succeeded", "1")
        assert site.ending(site.trigger("expire_carts", '{"days": -1}'))[1] == "Deleted 1 carts"
    finally:
        assert server.stop() == 0
    assert site.executors() == []
