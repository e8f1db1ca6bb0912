"""Tasks against a real admin, with a worker in a process of its own."""

import asyncio
import multiprocessing
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry import trace

from harness.admin import ACCESS_TOKEN, API_TOKEN, JOBROLL
from harness.waiting import free_port, wait_for
from jobroll_executor import Executor, JobrollError, Pool, TaskFailed
from jobroll_executor.calls.queue import PATIENCE_SECONDS
from jobroll_executor.errors import AdminError
from tests.executor import sample_tasks as sample
from tests.executor.harness import App, Worker

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def admin(make_module_admin):
    return make_module_admin(waiting_limit=1100).start()


@pytest.fixture(scope="module", autouse=True)
def worker(admin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    worker = Worker([*JOBROLL, "worker", sample.__file__], admin.env, folder, folder / "log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOBROLL_ADMIN_URL", admin.url)
        patch.setenv("JOBROLL_ACCESS_TOKEN", ACCESS_TOKEN)
        patch.setattr("jobroll_executor.calls.queue.PATIENCE_SECONDS", 60)  # For a busy machine.
        try:
            worker.ready()
            wait_for(App(admin, "sample").jobs)
            yield worker
        finally:
            worker.stop()
            print(worker.output)


@pytest.fixture
def idle(app):
    """A task that no worker serves."""
    return Executor(app).task("idle", pool=Pool("mail", 2))(lambda text="": None)


def first_example(page, folder):
    text = (ROOT / "docs" / page).read_text()
    name, code = re.search(r"```python\n# (\w+)\.py\n(.*?)```", text, re.DOTALL).groups()
    (folder / f"{name}.py").write_text(code)
    return text


def run_after(admin, app, job, earlier=0):
    """The newest run of the job, once there is one that has ended."""

    def ended():
        runs = admin.get("/runs", job=App(admin, app).jobs()[job]["id"], limit=1)["items"]
        return runs and runs[0]["id"] > earlier and runs[0]["finished_at"] and runs[0]

    return admin.get(f"/runs/{wait_for(ended, f'a run of {job}')['id']}")


def test_the_first_example_of_tasks_prints_what_its_page_says(admin, start_worker, tmp_path):
    page = first_example("tasks.md", tmp_path)
    start_worker(admin, [*JOBROLL, "worker", "shop"])
    output = subprocess.check_output([sys.executable, "shop.py"], cwd=tmp_path, text=True)
    assert f"$ python shop.py\n{output}```" in page


def test_the_readmes_job_enqueues_its_task(admin, start_worker, tmp_path):
    first_example("../README.md", tmp_path)
    start_worker(admin, [*JOBROLL, "worker", "billing"])
    billing = App(admin, "billing")
    wait_for(billing.jobs)
    assert billing.ending(billing.trigger("invoice")) == ("succeeded", "Invoiced order 42")
    first = admin.get("/runs", job=billing.jobs()["remind"]["id"])["items"][-1]
    assert billing.ending(first["id"]) == ("succeeded", "Reminded the buyer of order 42")


def test_the_first_example_of_pipelines_returns_what_its_page_says(admin, start_worker, tmp_path):
    page, sales = first_example("pipelines.md", tmp_path), App(admin, "sales")
    start_worker(admin, [*JOBROLL, "worker", "sales"])
    wait_for(sales.jobs)
    sales.trigger("list_files")
    assert f"returns {run_after(admin, 'sales', 'total')['result']}." in page


def test_a_result_has_its_type_and_comes_after_retries_and_snoozes():
    assert sample.remind.enqueue(7, on=date(2027, 1, 31)).result() == sample.Receipt(
        7, date(2027, 1, 31)
    )
    handle = sample.stubborn.enqueue()
    assert handle.result() == "done"
    status = handle.status()
    assert status.done
    assert sample.stubborn.handle(status.attempts[-1].id).status() == status
    with pytest.raises(JobrollError, match="is not a call of remind"):
        sample.remind.handle(handle.id).result()


def test_a_failure_and_a_result_that_cannot_be_kept_raise():
    with pytest.raises(TaskFailed, match="KeyError: -1") as caught:
        sample.remind.enqueue(-1).result()
    assert (caught.value.state, caught.value.message) == ("failed", "KeyError: -1")
    with pytest.raises(TaskFailed, match="over the limit"):
        sample.too_large.enqueue().result()


def test_an_enqueue_creates_the_job_and_a_waiting_call_can_be_cancelled(admin, on, idle):
    handle = idle.using(priority=5).enqueue()
    assert (on.jobs()["idle"]["task"], on.jobs()["idle"]["pool"]) == (True, "mail")
    assert admin.get("/pools", app=on.name)["items"][0]["concurrency"] == 2
    with pytest.raises(TimeoutError, match="It goes on"):
        handle.result(timeout=0.05)
    with pytest.raises(TimeoutError):
        asyncio.run(handle.aresult(timeout=0))
    assert (handle.status().priority, handle.cancel(), handle.cancel()) == (5, True, False)

    due = datetime.now(UTC).replace(microsecond=0) + timedelta(days=3)
    later = idle.using(run_at=due, key="order-7", expires=60)
    handle = later.enqueue("first")
    assert later.enqueue("second") == handle
    assert (handle.status().due_at, handle.status().params) == (due, '{"text":"first"}')
    assert idle.cancel(key="order-7") == 1
    with pytest.raises(TaskFailed, match="killed"):
        handle.result()


def test_many_calls_keep_their_order_across_batches_and_the_size_limit(idle, monkeypatch):
    monkeypatch.setattr("jobroll_executor.tasks.BODY_LIMIT", 20_000)
    handles = idle.enqueue_many({"text": str(n)} for n in range(1001))
    assert len(set(handles)) == 1001
    for n in 0, 499, 500, 1000:
        assert handles[n].status().params == f'{{"text":"{n}"}}'


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_works_from_threads_asyncio_and_a_forked_child():
    def order_of(order):
        return sample.remind.enqueue(order).result().order

    async def gather():
        handles = await asyncio.gather(*map(sample.remind.aenqueue, range(20)))
        return [each.order for each in await asyncio.gather(*(h.aresult() for h in handles))]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(order_of, range(40))) == list(range(40))
    assert asyncio.run(gather()) == list(range(20))

    def in_child():
        assert [order_of(n) for n in range(10)] == list(range(10))

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    assert [order_of(n) for n in range(10, 20)] == list(range(10, 20))
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("task", [sample.relay, sample.relay_async, sample.relay_in_process])
def test_a_handler_can_enqueue_and_wait(task):
    assert task.enqueue(7).result() == 7


def test_the_run_is_in_the_trace_of_its_enqueue():
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(1)))
    with trace.use_span(span):
        handles = sample.traced.enqueue(), asyncio.run(sample.traced.aenqueue())
    assert {handle.result() for handle in handles} == {f"00-{0xABC:032x}-{0xDEF:016x}-01"}


def test_an_api_token_will_do_and_a_wrong_token_is_named(app, monkeypatch):
    monkeypatch.delenv("JOBROLL_ACCESS_TOKEN")
    monkeypatch.setenv("JOBROLL_API_TOKEN", API_TOKEN)
    assert Executor(app).task("one")(lambda: None).enqueue().status().state == "queued"
    with pytest.raises(AdminError, match=r"refused the token.*JOBROLL_ACCESS_TOKEN"):
        Executor(app, token="wrong").task("one")(lambda: None).enqueue()


def test_a_call_whose_reply_is_lost_is_stored_once_by_the_next_node(admin, on):
    def forward_and_hang_up():
        with closing(server.accept()[0]) as client, socket.create_connection(address) as upstream:
            request = b""
            while not request.endswith(b"}]}"):
                request += client.recv(65536)
            upstream.sendall(request)
            assert upstream.recv(65536).startswith(b"HTTP/1.1 20")

    address = tuple(admin.settings["listen"].split(":"))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        proxy = threads.submit(forward_and_hang_up)
        urls = [f"http://127.0.0.1:{server.getsockname()[1]}", admin.url]
        handle = Executor(on.name, admin=urls).task("once")(lambda: None).enqueue()
        proxy.result()
    assert [run["id"] for run in admin.get("/runs", app=on.name)["items"]] == [handle.id]


def test_past_the_waiting_limit_the_error_has_the_status_and_what_was_stored(app):
    task = Executor(app).task("flood")(lambda: None)
    with pytest.raises(AdminError, match="At most 1,100 fires") as caught:
        task.enqueue_many([{}] * 1101)
    assert (caught.value.status, len(caught.value.handles)) == (429, 1000)


def test_with_no_node_or_a_silent_one_an_enqueue_gives_up(app, monkeypatch):
    def enqueue(port):
        Executor(app, admin=f"http://127.0.0.1:{port}").task("t")(lambda: None).enqueue()

    with pytest.raises(AdminError, match=r"connection refused.*JOBROLL_ADMIN_URL\.$"):
        enqueue(free_port())
    monkeypatch.setattr("jobroll_executor.calls.queue.PATIENCE_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(AdminError, match="timed out"),
    ):
        enqueue(silent.getsockname()[1])


@pytest.mark.parametrize(("nodes", "tries"), [(1, 2), (2, 2), (4, 4)])
def test_silent_nodes_share_five_seconds_and_each_gets_a_try(nodes, tries, monkeypatch):
    now, asked = [0], []

    def sleep(seconds):
        now[0] += seconds

    def time_out(transport, node, request, seconds):
        asked.append(node.url)
        sleep(seconds)
        raise node.no_answer(TimeoutError())

    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=sleep)
    monkeypatch.setattr("jobroll_executor.calls.rest.time", clock)
    monkeypatch.setattr("jobroll_executor.calls.queue.PATIENCE_SECONDS", PATIENCE_SECONDS)
    monkeypatch.setattr("jobroll_executor.calls.transport.Transport.send", time_out)
    urls = [f"http://127.0.0.1:{free_port()}/{number}" for number in range(nodes)]
    with pytest.raises(AdminError, match="may have been carried out"):
        Executor("silent", admin=urls).task("t")(lambda: None).enqueue()
    assert (now[0], len(asked), set(asked)) == (pytest.approx(5), tries, set(urls))


def test_a_map_passes_items_and_results_between_processes(admin):
    app = App(admin, "sample")
    first = app.trigger("split", '{"count": 18, "size": 60000}')
    assert run_after(admin, "sample", "join")["result"] == {
        "sizes": list(range(60000, 60018)),
        "last": 60017,
        "root": '{"count": 18, "size": 60000}',
        "parents": ["measure"],
    }
    second = app.trigger("split", '{"count": 0, "size": 0}')
    assert second > first
    assert run_after(admin, "sample", "join", second)["result"]["sizes"] == []
