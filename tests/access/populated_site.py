"""Two busy apps, a caller of each kind, and a way to undo whatever a call did.

`billing` has markup in every text. Every text of `payroll`, which only the administrator may see,
and every secret, has the word payroll in it.
"""

import json
import sqlite3

from harness.admin import ACCESS_TOKEN, PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.model.spec import parse_pool, parse_spec
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.totals import Totals
from jobroll_admin.services import apps
from jobroll_admin.services.accounts import sessions, tokens, users
from jobroll_admin.services.alerts.channels import create_channel
from jobroll_admin.services.jobs.editor import edit_jobs
from jobroll_admin.services.jobs.pools import put_pool
from jobroll_admin.services.jobs.queries import list_waits
from jobroll_admin.services.jobs.scripts import Script, create_script_job
from jobroll_admin.services.nodes import CheckIn
from jobroll_admin.times import to_datetime
from jobroll_executor.wire import LogChunk, Report, Result
from tests.access.routes import ANYONE, USER
from tests.access.visitors import sign_in, take_csrf_token
from tests.support.world import World, address

MARKUP = "<x-invoice onclick='x'>\"&"
TEXTS = {"billing": MARKUP, "payroll": "payroll-text"}
OWN_TOKENS = {"billing": "billing-payroll-token", "payroll": "payroll-token"}


class PopulatedSite:
    def __init__(self, ctx, site, stub):
        self.ctx, self.site, self.world = ctx, site, World(ctx)
        self.secrets = [PASSWORD, ACCESS_TOKEN, *OWN_TOKENS.values()]
        webhook = f"json://127.0.0.1:{stub.port}/payroll"
        self.things = {"password": PASSWORD, "stub": stub.address, "webhook": webhook}
        self._add_apps()
        self.callers = {name: self._credentials(name) for name in sorted(ANYONE)}
        self.things |= {
            "channel": create_channel(ctx, SYSTEM, "<x-channel>", webhook).id,
            "user": users.create_user(ctx, SYSTEM, MARKUP, PASSWORD, {MARKUP: "viewer"}).id,
            "token": tokens.create_token(ctx, SYSTEM, MARKUP, {MARKUP: "viewer"})[0].id,
        }
        CheckIn(ctx).run_once(None)
        Totals(ctx.db).run_once()
        self._live, self._saved = sqlite3.connect(ctx.db.url.database), sqlite3.connect(":memory:")
        self._live.backup(self._saved)
        self._version = self._data_version()

    def call(self, caller, route, csrf=True, **things):
        """Each caller sends all of its credentials, so a route that takes a wrong one is caught."""
        things = self.things | things
        method, path = route.call.format(**things).split()
        cookies, headers = self.callers[caller]
        client = self.site.test_client()
        for name, value in cookies.items():
            client.set_cookie(name, value)
        body = {"json" if path.startswith("/api/") else "data": _filled(route.body, things)}
        headers = headers if csrf else headers | {"X-CSRFToken": ""}
        return client.open(path, method=method, headers=headers, buffered=True, **body)

    def undo(self):
        """Returns whether anything had changed."""
        if self._data_version() == self._version:
            return False
        self._saved.backup(self._live)
        self._version = self._data_version()
        self.ctx.runs = RunStore(self.ctx.db, lambda: None)
        self.ctx.tokens.forget()
        return True

    def keep_busy(self, app, number):
        """An executor, a scheduled job, a failed run with a log, and runs that go on and wait."""
        world, text = self.world, TEXTS[app]
        world.beat(number, app, boot="boot", handlers=(text,), metadata={"name": text})
        fields = {"app": app, "handler": text, "params": text, "owner": text, "notify": ["missing"]}
        job = world.job(f"{text} {number}", cron="0 3 * * *", **fields)
        failed = world.start(job)
        report = Report([Result(failed, "failed", text)], [LogChunk(failed, 0, text)])
        world.report(report, OWN_TOKENS[app])
        fire, running = world.run(failed).fire_id, world.start(job)
        world.start(job)
        Totals(self.ctx.db).run_once()
        return {"job": job, "failed": failed, "running": running, "fire": fire}

    def close(self):
        self._live.close()
        self._saved.close()

    def _add_apps(self):
        ctx, world = self.ctx, self.world
        for app in ("billing", "payroll", "elsewhere"):
            apps.save_app(ctx, SYSTEM, app, title=TEXTS.get(app))
            apps.set_app_token(ctx, SYSTEM, app, OWN_TOKENS.get(app))
        ids = {app.name: app.id for app in apps.list_apps(ctx, SYSTEM)}
        own, other = self.keep_busy("billing", 1), self.keep_busy("payroll", 2)
        # Dependencies cross between the apps both ways, and the child is waiting for payroll.
        child = world.job("child", after=[own["job"], other["job"]])
        other_child = world.job("payroll child", app="payroll", after_any=[own["job"]])
        world.report(Report([Result(own["running"], "succeeded")]), OWN_TOKENS["billing"])
        own["running"] = next(run.id for run in world.step() if run.app == "billing")
        own["open_failure"] = world.start(world.job("failing", handler=MARKUP))
        world.report(Report([Result(own["open_failure"], "failed")]), OWN_TOKENS["billing"])
        own |= self._add_task_and_pipeline()
        spec = parse_spec({"app": "billing", "name": "script", "handler": "script"})
        left_code = world.job("left code")
        edit_jobs(ctx, SYSTEM, lambda editor: editor.set_left_code(editor.get([left_code]), True))
        self.others = other | {"app": ids["payroll"]}
        self.things |= own | {
            "app": ids["billing"],
            "empty_app": ids["elsewhere"],
            "child": child,
            "left_code": left_code,
            "spare": world.job("spare"),
            "script": create_script_job(ctx, SYSTEM, spec, Script("GLUE_SHELL", "echo payroll")),
            "executor": next(iter(ctx.mirror.current().of("billing").by_address.values())).id,
            "waiting_at": to_datetime(
                list_waits(ctx, world.get_job(child))[0].scheduled_at
            ).isoformat(),
            "other_address": address(2),
            "other_app": "payroll",
            "other_job": other["job"],
            "other_child": other_child,
        }

    def _add_task_and_pipeline(self):
        world = self.world
        for app, name in (("billing", "spare"), ("billing", MARKUP), ("payroll", "payroll")):
            put_pool(self.ctx, SYSTEM, parse_pool({"app": app, "name": name, "rate": "9/s"}))
        task = world.job("task", task=True, pool=MARKUP)
        source = world.job("source", handler=MARKUP)
        world.job("reader", handler=MARKUP, map_over=source)
        listed = world.start(source)
        result = Result(listed, "succeeded", value=json.dumps([MARKUP]))
        world.report(Report([result]), OWN_TOKENS["billing"])
        [reader] = world.step()
        return {
            "task": task,
            "call": world.trigger(task, key=MARKUP, delay=60_000)[0],
            "reader": reader.id,
            "claim": reader.claim,
            "read_fire": world.run(listed).fire_id,
        }

    def _credentials(self, name):
        ctx, client, cookies = self.ctx, self.site.test_client(), {}
        token = {"executor": OWN_TOKENS["billing"], "outside executor": ACCESS_TOKEN}.get(name, "")
        if name in USER:
            grants = {"elsewhere": "editor"} if name == "outsider" else {"billing": name}
            user = users.find_user(ctx, SYSTEM, name)
            user = user or users.create_user(ctx, SYSTEM, name, PASSWORD, grants)
            _, token = tokens.create_token(
                ctx, user.principal(), "t", {"*": "editor"}, user.is_admin
            )
            # A token's first use is a write, which would look like a change made by the call.
            tokens.principal_for_token(ctx, token)
            cookies["xxl_job_login_token"] = sessions.sign_in(ctx, name, PASSWORD, None, "xxl")
            self.secrets += [token, *cookies.values()]
            sign_in(client, name)
        else:
            take_csrf_token(client, "/sign-in")
        cookies["jobroll_session"] = client.get_cookie("jobroll_session").value
        return cookies, {
            "Authorization": f"Bearer {token}",
            "XXL-JOB-ACCESS-TOKEN": token,
            "XXL-JOB-APPNAME": "billing" if name == "executor" else "elsewhere",
            "X-CSRFToken": client.environ_base["HTTP_X_CSRFTOKEN"],
        }

    def _data_version(self):
        return self._live.execute("PRAGMA data_version").fetchone()


def _filled(value, things):
    if isinstance(value, dict):
        return {name: _filled(each, things) for name, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, things) for each in value]
    return value.format(**things) if isinstance(value, str) else value
