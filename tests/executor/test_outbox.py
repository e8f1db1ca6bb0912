"""Results on their way to the admin: on disk, and past a refusal."""

import asyncio
import hashlib
import json
import stat

from jobroll_executor.errors import AdminError
from jobroll_executor.wire import LogChunk, Progress, Report, Result
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.reporter import Reporter
from jobroll_executor.worker.spool import Spool, state_folder

ADMINS = ["http://a", "http://b"]


def start_worker(delivered, boot, app="billing", admins=ADMINS):
    async def send(report):
        delivered.extend(result.id for result in report.results)

    return Outbox(send, Spool(app, admins, boot))


def test_the_next_start_delivers_what_any_worker_of_its_app_and_admin_left():
    async def scenario():
        delivered = []
        workers = [start_worker(delivered, boot) for boot in "ab"]
        for run_id, worker in enumerate(workers * 2):
            worker.add(Result(run_id, "succeeded"))
            await worker.save()
        folder = state_folder("billing")
        modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
        assert modes == {0o700, 0o600}
        (folder / "0-damaged.json").write_text("{")

        assert start_worker(delivered, "c", app="search").results() == []
        assert start_worker(delivered, "d", admins=["http://staging"]).results() == []
        successor = start_worker(delivered, "e", admins=["http://b", "http://c"])
        assert not successor.recovered_delivered.is_set()
        await successor.deliver_next()
        assert delivered == [0, 1, 2, 3]
        assert successor.recovered_delivered.is_set()
        assert [path.name for path in folder.iterdir()] == ["0-damaged.json"]

        await workers[0].deliver_next()
        assert workers[0].results() == []

    asyncio.run(scenario())


def test_a_file_written_by_release_0_1_is_delivered():
    admin = hashlib.sha256(b"http://a").hexdigest()
    run = {
        "result": {"id": 7, "outcome": "failed", "message": "boom", "claim": 5, "retry": False},
        "logs": [{"id": 7, "offset": 0, "text": "hello\n"}],
        "progress": {"id": 7, "done": 1, "total": 2},
    }
    (folder := state_folder("billing")).mkdir(parents=True)
    (folder / "1-abc.json").write_text(json.dumps({"admins": [admin], "runs": [run]}))
    reports = []

    async def send(report):
        reports.append(report)

    asyncio.run(Outbox(send, Spool("billing", ADMINS, "new")).deliver_next())
    result = Result(7, "failed", "boom", claim=5, retry=False)
    assert reports == [Report([result], [LogChunk(7, 0, "hello\n", 5)], [Progress(7, 1, 2, 5)])]
    assert list(folder.iterdir()) == []


class SizeLimitedLink:
    """Stands for a proxy that refuses any body with the word `huge` in it."""

    is_jobroll = True

    def __init__(self):
        self.stored = []

    async def call(self, path, reply, report):
        if "huge" in repr(report):
            raise AdminError("too large", 413)
        self.stored += [*report.logs, *report.results]


def test_a_refused_report_loses_only_the_text_at_fault():
    link = SizeLimitedLink()
    results = [Result(1, "succeeded", "fine"), Result(2, "failed", "huge", retry=False)]
    logs = [LogChunk(1, 0, "huge"), LogChunk(1, 4, "rest")]
    asyncio.run(Reporter(link).send(Report(results, logs)))
    assert link.stored == [logs[1], results[0], Result(2, "failed", retry=False)]
