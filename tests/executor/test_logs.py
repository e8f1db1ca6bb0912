"""What reaches a run's log, and what the application's own logging still sees."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.testing import run_handler
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL


def test_concurrent_runs_never_mix_their_output():
    together = threading.Barrier(4)

    def chatter(run):
        for _ in range(50):
            together.wait(30)
            print(run.params)
            logging.getLogger("chatter").info(run.params)

    with ThreadPoolExecutor(4) as pool:
        logs = list(pool.map(lambda name: run_handler(chatter, name).log, "abcd"))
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
            logging.getLogger("noisy").warning("hushed")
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
        chunks = log.unsent()
        if delivered:
            store(chunks, stored)
            log.mark_sent(chunks)
    store(chunks := log.unsent(final=True), stored)
    log.mark_sent(chunks)
    if (cut := len(whole) - LOG_HEAD - LOG_TAIL) > 0:
        whole = f"{whole[:LOG_HEAD]}\n[... {cut:,} characters cut ...]\n{whole[-LOG_TAIL:]}"
    matches = "".join(stored[offset] for offset in sorted(stored)) == log.text() == whole
    assert matches  # Kept out of the assertion, which would otherwise compare megabytes.
    assert log.unsent() == []
