"""A real `jobroll admin` process."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cached_property

import psutil
import requests

from harness.waiting import free_port, wait_for
from jobroll_admin.config import Settings
from jobroll_admin.context import Context

ACCESS_TOKEN = "executor-token"
API_TOKEN = "api-token"
PASSWORD = "correct horse battery"
JOBROLL = [sys.executable, "-m", "jobroll_executor"]


class Admin:
    """`settings` are as in the config file. None leaves one unset."""

    def __init__(self, data_dir, **settings):
        defaults = {
            "listen": f"127.0.0.1:{free_port()}",
            "data_dir": data_dir,
            "access_token": ACCESS_TOKEN,
            "api_token": API_TOKEN,
            "admin_password": PASSWORD,
        }
        self.settings = {k: v for k, v in (defaults | settings).items() if v is not None}
        self.url = f"http://{self.settings['listen']}"
        self.log_path = data_dir.with_name(f"{data_dir.name}.log")
        self.process = None
        self.http = requests.Session()
        self.http.trust_env = False

    @property
    def env(self):
        """For the admin, and for any worker or command that should talk to it."""
        own = {f"JOBROLL_{name.upper()}": str(value) for name, value in self.settings.items()}
        return os.environ | own | {"JOBROLL_ADMIN_URL": self.url}

    @property
    def log(self):
        return self.log_path.read_text()

    @cached_property
    def ctx(self):
        """The services, in the test's own process, on this admin's database."""
        return Context(Settings(**self.settings))

    def start(self, *arguments, wait=True):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*JOBROLL, "admin", *arguments],
                env=self.env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.wait_until_healthy() if wait else self

    def wait_until_healthy(self):
        wait_for(self.is_healthy, f"the admin that logs to {self.log_path}")
        return self

    def is_healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return self.http.get(f"{self.url}/healthz", timeout=10).status_code == 200
        except requests.RequestException:
            return False

    def processes(self):
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(60)

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def close(self):
        if self.process and self.process.returncode is None:
            self.kill()
        if "ctx" in vars(self):
            self.ctx.db.close()

    def api(self, method, path, token=API_TOKEN, headers=None, **options):
        headers = {"Authorization": f"Bearer {token}"} | (headers or {})
        url = f"{self.url}/api/v1{path}"
        return self.http.request(method, url, headers=headers, timeout=60, **options)

    def get(self, path, **params):
        response = self.api("GET", path, params=params)
        assert response.ok, response.text
        return response.json()

    def post(self, path, body=None):
        response = self.api("POST", path, json=body)
        assert response.ok, response.text
        return response.json()

    def xxl(self, name, body=None, token=ACCESS_TOKEN, **options):
        """One of the executors' calls. Returns the reply's JSON."""
        headers = {"XXL-JOB-ACCESS-TOKEN": token}
        url = f"{self.url}/api/{name}"
        response = requests.post(url, json=body, headers=headers, timeout=60, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def wait_for_run(self, run_id, *states):
        """Returns the run once it is in one of these states, or by default has ended."""

        def reached():
            run = self.get(f"/runs/{run_id}")
            return (run["state"] in states if states else run["finished_at"]) and run

        return wait_for(reached, f"run {run_id} to be {states or 'over'}")
