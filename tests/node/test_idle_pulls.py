"""Which pulls are answered on the event loop, and which are left to the view."""

from contextlib import closing

import msgspec

from harness.admin import ACCESS_TOKEN
from jobroll_admin.access import executor_tokens
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.api.idle_pulls import take_idle_pull
from jobroll_admin.intake import Intake
from jobroll_admin.server import HOLD
from jobroll_admin.services.apps import save_app, set_app_token
from jobroll_executor.wire import Pull


def test_only_a_worker_with_its_apps_token_and_no_work_waits_on_the_loop(make_ctx, monkeypatch):
    monkeypatch.setattr(executor_tokens, "CACHE_SECONDS", 3600)
    ctx = make_ctx()
    save_app(ctx, SYSTEM, "private")
    set_app_token(ctx, SYSTEM, "private", "its-own")
    ctx.tokens.refresh()

    def is_held(app="billing", boot="idle", token=ACCESS_TOKEN, wait=10):
        environ = {"REQUEST_METHOD": "POST", "HTTP_XXL_JOB_ACCESS_TOKEN": token}
        body = msgspec.json.encode(Pull(app, "pull://1", boot, wait=wait))
        return bool(take_idle_pull(intake, environ, body)) and HOLD in environ

    with closing(Intake(ctx)) as intake:
        monkeypatch.setattr(intake.pulls.watch, "recent", lambda: {"wanted": {(1, 1, False)}})
        assert is_held()
        assert is_held("private", token="its-own")
        assert not is_held("private")
        assert not is_held(token="wrong")
        assert not is_held(boot="wanted")
        assert not is_held(wait=0)
