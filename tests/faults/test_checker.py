"""The checker passes a real history, and catches each kind of fault planted in it."""

from copy import deepcopy

import pytest
from msgspec.structs import replace

from harness.faults.checker import Write, check
from harness.faults.cluster import Cluster


@pytest.fixture(scope="module")
def real_history(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), lease=90).start() as cluster:
        cluster.xxl_executor()
        cluster.wait_for_executors()
        [parent] = cluster.add_jobs("theirs", every=1)
        cluster.add_jobs("theirs", after=[parent])
        cluster.add_backlog("theirs", 2)
        cluster.wait_for_progress()
        cluster.wait_for_progress()
        return cluster.settle()


@pytest.fixture
def history(real_history):
    return deepcopy(real_history)


def first_two(history):
    return [run for run in history.runs.values() if run.triggered_by == "schedule"][:2]


def entry_of(history, run, kind):
    return next(entry for entry in history.journal if (entry.run, entry.kind) == (run.id, kind))


def erase(history, run):
    del history.runs[run.id]
    history.journal = [entry for entry in history.journal if entry.run != run.id]


def drop_a_fire(history, first, _):
    erase(history, first)


def drop_a_child(history, *_):
    erase(history, next(run for run in history.runs.values() if run.triggered_by == "parents"))


def double_a_fire(history, first, _):
    history.runs[1000] = replace(first, id=1000, state="skipped")


def run_off_the_record(history, first, _):
    history.journal.append(replace(entry_of(history, first, "start"), run=1000))


def run_twice(history, first, _):
    history.journal.append(entry_of(history, first, "start"))


def retry_a_success(history, first, _):
    history.runs[1000] = replace(first, id=1000, attempt=2, triggered_by="retry", state="lost")
    run_off_the_record(history, first, _)


def overlap(history, first, _):
    end = entry_of(history, first, "end")
    history.journal.remove(end)
    history.journal.append(end)


def lose_a_result(history, *_):
    next(run for run in history.runs.values() if run.triggered_by == "parents").state = "lost"


def garble_a_result(history, first, second):
    first.message = second.message


def invent_a_result(history, first, _):
    history.journal = [entry for entry in history.journal if entry.run != first.id]


def leave_open(history, first, _):
    history.runs[1000] = replace(first, id=1000, triggered_by="trigger", state="running")


def drop_accepted_work(history, *_):
    erase(history, history.runs[min(history.accepted)])


def miss_a_retry(history, first, _):
    history.runs[1000] = replace(first, id=1000, attempt=2, triggered_by="retry", state="missed")


def start_out_of_order(history, *_):
    history.writes.insert(0, Write(max(history.accepted), "sending", 1))


def rewrite_a_waiting_run(history, first, _):
    history.writes += [Write(first.id, "queued", 0)] * 4


def keep_passing_a_waiting_job(history, first, _):
    history.writes.append(Write(min(history.accepted), "queued", 0))
    for claim in range(5):
        history.writes += [Write(first.id, state, claim) for state in ("sending", "succeeded")]


def test_a_real_history_passes(history):
    verdict = check(history)
    assert not verdict.violations, verdict.summary()
    assert verdict.fires >= 4


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (drop_a_fire, "fires"),
        (drop_a_child, "fires"),
        (double_a_fire, "fires"),
        (run_off_the_record, "fires"),
        (run_twice, "twice"),
        (retry_a_success, "twice"),
        (overlap, "overlap"),
        (lose_a_result, "result"),
        (garble_a_result, "result"),
        (invent_a_result, "result"),
        (leave_open, "open"),
        (drop_accepted_work, "accepted"),
        (miss_a_retry, "accepted"),
        (start_out_of_order, "order"),
        (rewrite_a_waiting_run, "writes"),
        (keep_passing_a_waiting_job, "turns"),
    ],
)
def test_a_planted_fault_is_caught(history, plant, kind):
    plant(history, *first_two(history))
    assert list(check(history, passes_allowed=4).violations) == [kind]


def test_overlapping_a_lost_run_is_counted_and_permitted(history):
    first, second = first_two(history)
    overlap(history, first, second)
    history.ever_lost.add(first.id)
    verdict = check(history)
    assert not verdict.violations
    assert verdict.overlapped_lost >= 1
    assert verdict.lost_and_found == 1
