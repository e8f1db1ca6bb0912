"""Reports about runs that the database has forgotten. tests/faults has a real failover."""

import json

import pytest
from sqlalchemy import update

from jobroll_admin.db.failover import RUN_ID_GAP
from jobroll_admin.db.tables.registry import registry_state
from jobroll_admin.runs.logs import load_log
from jobroll_admin.xxl.callbacks import read_callback
from jobroll_executor.wire import LogChunk, Report, Result
from tests.support.world import World


@pytest.mark.parametrize("database", ["postgres", "mariadb"])
def test_run_ids_move_on_once_when_another_server_takes_the_writes(world):
    db, job = world.ctx.db, world.job()
    [before] = world.trigger(job)
    db.close()
    assert world.trigger(job) == [before + 1]
    db.write(lambda conn: conn.execute(update(registry_state).values(server_id=-1)))
    db.close()
    [after] = world.trigger(job)
    assert after >= before + RUN_ID_GAP
    db.close()
    assert world.trigger(job) == [after + 1]


@pytest.mark.parametrize("agent", ["Java/17.0.9", "Go-http-client/1.1"])
def test_a_java_or_go_result_for_an_earlier_run_with_the_same_id_is_dropped(make_ctx, agent):
    world = World(make_ctx())
    world.join()
    run = world.run(world.start(world.job()))
    for sent_at, state in (run.created_at - 1, "running"), (run.started_at, "succeeded"):
        body = json.dumps([{"logId": run.id, "logDateTim": sent_at, "handleCode": 200}])
        [results] = read_callback(body.encode(), agent)
        world.report(Report(results))
        assert world.run(run).state == state


def test_our_workers_result_and_log_for_an_earlier_run_with_the_same_id_are_dropped(make_ctx):
    world = World(make_ctx())
    world.join(boot="a")
    run = world.run(world.start(world.job()))
    for claim, state, text in (run.created_at - 1, "running", ""), (run.claim, "succeeded", "a"):
        chunk = LogChunk(id=run.id, offset=0, text="a", claim=claim)
        world.report(Report([Result(run.id, "succeeded", claim=claim)], logs=[chunk]))
        with world.ctx.db.read() as conn:
            assert (world.run(run).state, load_log(conn, run.id).head) == (state, text)
