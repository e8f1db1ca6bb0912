"""The web process as a sender: what befalls it between a trigger's commit and the answer."""

from sqlalchemy import text

from harness.waiting import wait_for


def test_a_trigger_whose_commit_went_unanswered_runs_once(make_cluster, make_stub):
    cluster = make_cluster("postgres", lease=90).start()
    [node] = cluster.nodes
    stub = make_stub(node).register()
    [job] = cluster.add_jobs("billing")
    node.relay.cut_after(b"INSERT INTO runs", b"COMMIT")
    assert node.api("POST", f"/jobs/{job}/trigger").status_code == 503
    [run] = wait_for(cluster.runs)
    cluster.wait_for_run(run.id, "succeeded")
    assert [sent["logId"] for sent in stub.runs] == [run.id]


def test_healthz_tells_when_the_web_process_cannot_record_a_send(make_cluster, make_stub):
    cluster = make_cluster(lease=90).start()
    [node] = cluster.nodes
    make_stub(node, auto=False).register()
    [job] = cluster.add_jobs("billing")
    # SQLite reports the overflow as it would a failure of its own, which is tried again.
    fault = (
        "CREATE TRIGGER fault BEFORE UPDATE ON runs WHEN NEW.state = 'running' "
        "AND NOT NEW.unconfirmed BEGIN SELECT abs(-9223372036854775807 - 1); END"
    )
    cluster.ctx.db.write(lambda conn: conn.execute(text(fault)))
    [run] = node.post(f"/jobs/{job}/trigger")["runs"]
    node.wait_for_health(503)
    said = node.http.get(f"{node.url}/healthz").json()["error"]["message"]
    assert said == "The recorder is failing. The log has the cause."
    cluster.ctx.db.write(lambda conn: conn.execute(text("DROP TRIGGER fault")))
    node.wait_for_health(200)
    assert not cluster.wait_for_run(run, "running").unconfirmed
