"""Moving a fleet off XXL-JOB's shipped token."""

from contextlib import closing

import pytest

from harness.stub import OK
from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.errors import Unauthenticated
from jobroll_admin.intake import Intake
from jobroll_admin.services.apps import save_app
from tests.access.visitors import sign_in
from tests.xxl.helpers import Jobs

OLD, NEW = "default_token", "a-long-new-token"


def test_a_token_is_rotated_with_old_and_new_executors_both_working(make_admin, make_stub):
    admin = make_admin(access_token=NEW, previous_access_token=OLD).start()
    stubs = {token: make_stub(admin, auto=False) for token in (OLD, NEW)}

    def register(token, stub):
        body = {"registryGroup": "EXECUTOR", "registryKey": stub.app, "registryValue": stub.address}
        return admin.xxl("registry", body, token)

    assert "Jobroll never runs without one" in register("", stubs[OLD])["msg"]
    assert all(register(token, stub)["code"] == 200 for token, stub in stubs.items())
    jobs = Jobs(admin, "billing")
    jobs.trigger(jobs.create(route="broadcast"))
    for token, stub in stubs.items():
        [run] = wait_for(lambda stub=stub: stub.runs)
        assert stub.headers["XXL-JOB-ACCESS-TOKEN"] == token
        admin.xxl("callback", [{"logId": run["logId"], "handleCode": 200}], token)
        assert jobs.run(run["logId"]).state == "succeeded"

    listed = make_stub(admin, "by-hand")
    wrong = {"code": 500, "msg": "The access token is wrong."}
    listed.replies["/run"] = lambda _: (
        OK if listed.headers["XXL-JOB-ACCESS-TOKEN"] == OLD else wrong
    )
    save_app(admin.ctx, SYSTEM, listed.app, addresses=[listed.address])
    jobs.running(Jobs(admin, listed.app).start())

    assert admin.log.count("Everyone knows it") == 1


def test_the_old_token_stops_working_once_it_is_no_longer_set(make_ctx, caplog):
    assert make_ctx(access_token=NEW, previous_access_token=OLD).tokens.scope(OLD)
    caplog.clear()
    tokens = make_ctx(access_token=NEW).tokens
    assert tokens.scope(NEW)
    with pytest.raises(Unauthenticated, match="token is wrong"):
        tokens.scope(OLD)
    assert "Everyone knows it" not in caplog.text


@pytest.mark.parametrize("token", [OLD, NEW])
def test_the_console_warns_of_the_token_that_everyone_knows(make_ctx, token):
    with closing(Intake(make_ctx(access_token=token))) as intake:
        home = sign_in(create_app(intake).test_client()).get("/")
    assert ("Everyone knows it" in home.text) == (token == OLD)
