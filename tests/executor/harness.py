"""Drives one app on a real admin, and its workers as real processes."""

import subprocess
from pathlib import Path

from harness.admin import JOBROLL
from harness.waiting import wait_for

SAMPLE = str(Path(__file__).with_name("sample_worker.py"))


class App:
    def __init__(self, admin, name):
        self.admin, self.name = admin, name

    def executors(self):
        return self.admin.get("/executors", app=self.name)["items"]

    def jobs(self):
        return {job["name"]: job for job in self.admin.get("/jobs", app=self.name)["items"]}

    def trigger(self, handler, params="", **fields):
        """Start a run of the job named after the handler, which is created if need be."""
        job = self.jobs().get(handler) or self.admin.post(
            "/jobs",
            {"app": self.name, "name": handler, "handler": handler, "overlap": "allow", **fields},
        )
        return self.admin.post(f"/jobs/{job['id']}/trigger", {"params": params})["runs"][0]

    def run(self, run_id):
        return self.admin.get(f"/runs/{run_id}")

    def ending(self, run_id):
        run = self.admin.wait_for_run(run_id)
        return run["state"], run["message"]

    def kill(self, run_id):
        assert self.admin.api("POST", f"/runs/{run_id}/kill").ok

    def log(self, run_id):
        return self.admin.get(f"/runs/{run_id}/log")["text"]

    def wait_for_log(self, run_id, text):
        return wait_for(lambda: text in (log := self.log(run_id)) and log, f"{text!r} in the log")


class Worker:
    def __init__(self, command, env, folder, output):
        self.folder, self._output = folder, output
        with output.open("wb") as file:
            self.process = subprocess.Popen(
                command or [*JOBROLL, "worker", SAMPLE],
                env=env | {"PYTHONUNBUFFERED": "1"},
                cwd=folder,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def wait_for_output(self, text, count=1):
        def seen():
            ended = self.process.poll() is not None
            found = self.output.count(text) >= count
            assert found or not ended, self.output
            return found

        wait_for(seen, f"{text!r} in {self._output}")
        return self

    def ready(self, count=1):
        return self.wait_for_output("Serving app", count)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)
