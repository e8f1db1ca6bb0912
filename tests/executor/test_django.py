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
from jobroll_executor.testing import run_handler
from shop.jobs import expire_carts
from shop.models import Cart
import mysite.wsgi

class Carts(TestCase):
    def test_old_carts_expire(self):
        Cart.objects.create()
        assert run_handler(expire_carts, {"days": -1}).message == "Deleted 1 carts"
        assert Cart.objects.count() == 0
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
    assert "Ran 1 test" in project.manage("test", "shop").stderr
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
