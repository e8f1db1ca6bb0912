"""What reaches a run's log, and what the application's own logging still sees."""

import io
import json
import logging
import logging.handlers
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.testing import run_handler
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL


def test_concurrent_runs_never_mix_their_output():
    together = threading.Barrier(4)

    def write_lines(run):
        for _ in range(50):
            together.wait(30)
            print(run.params)
            logging.getLogger("write_lines").info(run.params)

    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda name: run_handler(write_lines, name).log, "abcd"))
    for name, log in zip("abcd", logs, strict=True):
        assert [line.split()[-1] for line in log.splitlines()] == [name] * 100


def test_the_application_sees_what_it_saw_before_and_the_run_sees_each_line_once():
    program = """if True:
        import logging, sys
        from jobroll_executor.testing import run_handler

        def handler():
            logging.getLogger("app").debug("too fine")
            logging.getLogger("app").info("detail")
            logging.getLogger("app").warning("trouble")
            logging.getLogger("noisy").warning("below its level")
            print("printed", file=sys.stderr)

        run_handler(lambda: None)
        logging.basicConfig(format="own %(message)s")
        logging.getLogger("noisy").setLevel(logging.ERROR)
        print(run_handler(handler).log, end="")
        logging.getLogger("app").info("outside a run")
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "own trouble\nprinted\n"
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [
        "detail",
        "trouble",
        "printed",
    ]


def test_a_bad_format_string_does_not_fail_the_run():
    logger = logging.getLogger("careless")
    logger.propagate = False
    outcome = run_handler(lambda: logger.info("%d items", "no"))
    assert outcome.state == "succeeded"
    assert "Cannot format '%d items'" in outcome.log


def test_a_sink_that_took_a_stream_at_import_reaches_the_log_of_its_own_run():
    program = """if True:
        import json, sys
        from loguru import logger
        from jobroll_executor.testing import run_handler

        write = sys.stdout.write

        async def handler(run):
            logger.info("logged {}", run.params)
            write(f"written {run.params}\\n")

        logs = [run_handler(handler, name).log for name in "ab"]
        print(json.dumps([[line.split()[-2:] for line in log.splitlines()] for log in logs]))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    *printed, logs = done.stdout.splitlines()
    assert json.loads(logs) == [[["logged", name], ["written", name]] for name in "ab"]
    assert (printed, done.stderr.count("logged")) == (["written a", "written b"], 2)


def mask_in_place(record):
    record.msg, record.args = record.getMessage().replace("hunter2", "***"), ()
    return True


class MaskingFormatter(logging.Formatter):
    def format(self, record):
        return super().format(record).replace("hunter2", "***")


@pytest.fixture
def logger():
    """This module's logger, which is also the one whose masking applies to a traceback."""
    logger = logging.getLogger(__name__)
    logger.propagate = False
    yield logger
    logger.propagate = True
    logger.handlers.clear()


@pytest.mark.parametrize("route", ["direct", "queue", "memory"])
@pytest.mark.parametrize("means", ["filter", "formatter"])
def test_the_applications_masking_applies_to_records_the_traceback_and_the_message(
    logger, means, route
):
    sink = logging.StreamHandler(io.StringIO())
    if means == "filter":
        sink.addFilter(mask_in_place)
    else:
        sink.setFormatter(MaskingFormatter())
    listener = logging.handlers.QueueListener(queue.SimpleQueue(), sink)
    routes = {
        "direct": sink,
        "queue": logging.handlers.QueueHandler(listener.queue),
        "memory": logging.handlers.MemoryHandler(100, target=sink),
    }
    logger.addHandler(routes[route])

    def handler(run):
        logger.info("trying %s", run.params)
        logger.warning("using %s", run.params)
        raise PermissionError(f"{run.params} was refused")

    outcome = run_handler(handler, "hunter2")
    assert outcome.message == "PermissionError: *** was refused"
    assert "hunter2" not in outcome.log
    assert all(text in outcome.log for text in ("trying ***", "using ***", "Traceback"))


@pytest.mark.parametrize("destination", ["logger", "stream"])
def test_printed_text_is_masked_by_a_wrapper_that_the_application_made_its_stdout(
    logger, monkeypatch, destination
):
    sink, stdout = logging.StreamHandler(io.StringIO()), sys.__stdout__
    sink.addFilter(mask_in_place)
    logger.addHandler(sink)
    writes = {
        "logger": lambda text: text.strip() and logger.warning(text),
        "stream": lambda text: stdout.write(text.replace("hunter2", "***")),
    }
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=writes[destination]))
    log = run_handler(lambda: print("using hunter2")).log
    assert (log.count("using"), log.endswith("using ***\n")) == (1, True)


def test_a_masking_stdout_also_applies_in_a_runs_own_process(make_executor, on, monkeypatch):
    class Masking(io.StringIO):
        def write(self, text):
            return sys.__stdout__.write(text.replace("hunter2", "***"))

    monkeypatch.setattr(sys, "stdout", Masking())
    executor = make_executor()
    executor.handler("sign_in", process=True)(lambda: print("using hunter2"))
    executor.start()
    assert on.ending(run := on.trigger("sign_in")) == ("succeeded", "")
    assert on.log(run) == "using ***\n"


def test_a_traceback_is_masked_by_any_logger_of_the_handlers_module_in_both_logs(
    monkeypatch, caplog
):
    sink, shop = logging.StreamHandler(io.StringIO()), logging.getLogger("shop")
    sink.addFilter(mask_in_place)
    monkeypatch.setattr(shop, "handlers", [sink])
    monkeypatch.setattr(sys.modules[__name__], "log", shop, raising=False)
    outcome = run_handler(lambda run: {}[run.params], "hunter2")
    assert outcome.message == "KeyError: '***'"
    assert outcome.log.endswith("KeyError: '***'\n")
    assert caplog.text.endswith("KeyError: '***'\n")


def test_a_filter_that_drops_records_for_their_text_is_obeyed_and_one_by_level_is_not(logger):
    secretive, below_warning, plain = (logging.StreamHandler(io.StringIO()) for _ in range(3))
    secretive.addFilter(lambda record: "password" not in record.getMessage())
    below_warning.addFilter(lambda record: record.levelno < logging.WARNING)
    logger.handlers = [secretive, below_warning, plain]
    log = run_handler(lambda: (logger.warning("password is x"), logger.warning("signed in"))).log
    assert (log.count("\n"), log.endswith("signed in\n")) == (1, True)


def store(chunks, stored):
    """Keep chunks by offset as the admin does, where a new tail replaces the additions to it."""
    for chunk in chunks:
        if chunk.offset == LOG_HEAD:
            for offset in [offset for offset in stored if offset > LOG_HEAD]:
                del stored[offset]
        stored[chunk.offset] = chunk.text


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 99_999, 450_000, LOG_HEAD]), st.booleans())))
def test_the_chunks_add_up_to_the_head_the_mark_and_the_tail(writes):
    log, stored, whole = RunLog(1), {}, ""
    for index, (size, delivered) in enumerate(writes[:8]):
        whole += str(index) * size
        log.write(str(index) * size)
        chunks = log.unsent(live=True)
        if delivered:
            store(chunks, stored)
            log.mark_sent(chunks)
    store(chunks := log.unsent(), stored)
    log.mark_sent(chunks)
    if (cut := len(whole) - LOG_HEAD - LOG_TAIL) > 0:
        whole = f"{whole[:LOG_HEAD]}\n[... {cut:,} characters cut ...]\n{whole[-LOG_TAIL:]}"
    matches = "".join(stored[offset] for offset in sorted(stored)) == log.text() == whole
    assert matches  # Kept out of the assertion, which would otherwise compare megabytes.
    assert log.unsent() == []


def test_past_the_cap_what_is_sent_stays_in_proportion_to_the_new_text():
    log, stored, sent = RunLog(1), {}, 0
    log.write("x" * (LOG_HEAD + LOG_TAIL))
    log.mark_sent(log.unsent())
    for number in range(3000):
        log.write(line := f"{number:099}\n")
        store(chunks := log.unsent(live=True), stored)
        log.mark_sent(chunks)
        sent += sum(len(chunk.text) for chunk in chunks)
        assert stored[max(stored)].endswith(line)
    assert sent < 2.1 * 3000 * 100
    assert sum(map(len, stored.values())) < 2.1 * LOG_TAIL
