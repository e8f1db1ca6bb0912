"""Walks every route as each kind of caller. A new route needs a line in routes.py."""

import re
from contextlib import closing

import pytest

from harness.admin import ACCESS_TOKEN, PASSWORD
from harness.stub import Stub
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.intake import Intake
from jobroll_admin.services.jobs.editor import patch_job
from jobroll_admin.startup import prepare
from tests.access.populated_site import PopulatedSite
from tests.access.routes import ANYONE, CONSOLE, ROUTES, VIEWER, Route

READS = [r for r in ROUTES if re.search("^GET|pageList|loadById|logDetailCat|preview", r.call)]
INLINE = re.compile(r"<style|<script(?![^>]* src=)|<[^>]*\s(style|on[a-z]+)=[\"']")


@pytest.fixture(scope="module")
def populated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("populated")
    ctx = Context(Settings(data_dir=folder, access_token=ACCESS_TOKEN, admin_password=PASSWORD))
    prepare(ctx)
    with (
        closing(ctx.db),
        closing(Intake(ctx)) as intake,
        closing(Stub(None, auto=False)) as stub,
        closing(PopulatedSite(ctx, create_app(intake), stub)) as populated,
    ):
        yield populated


def verdict(route, reply):
    """XXL-JOB's calls answer HTTP 200, and put a refusal in their code."""
    in_body = reply.json.get("code") if reply.is_json and isinstance(reply.json, dict) else None
    to_sign_in = (reply.location or "").startswith("/sign-in") and "/sign-out" not in route.call
    if reply.status_code in (401, 403, 404) or to_sign_in:
        return "refused"
    if reply.status_code >= 400:
        return f"answered {reply.status_code}"
    return "allowed" if in_body in (None, 200) else "refused"


def faults_in(populated, caller, route):
    reply = populated.call(caller, route)
    changed, got = populated.undo(), verdict(route, reply)
    wanted = "allowed" if caller in route.allowed else "refused"
    if got != wanted:
        yield f"{got}, not {wanted}: {reply.text[-200:]}"
    if changed and (wanted == "refused" or route in READS):
        yield "changed the database"
    # A reply may repeat the name of an app that the caller gave.
    hidden = "payroll[- ]" if "other_app" in str(route) else "payroll"
    if caller != "admin" and re.search(hidden, reply.text):
        yield "told of payroll"
    if caller not in VIEWER | {"executor"} and "x-invoice" in reply.text:
        yield "told of billing"
    if reply.mimetype == "text/html":
        if "<x-" in reply.text:
            yield "let markup through"
        if INLINE.search(reply.text):
            yield "has inline code, which the content security policy blocks"
        if "default-src 'none'" not in reply.headers["Content-Security-Policy"]:
            yield "has no content security policy"


def test_every_route_is_known(populated):
    def view(endpoint, method):
        """XXL-JOB's calls have several paths each, and take GET and POST alike."""
        endpoint = endpoint.replace("/xxl-job-admin", "")
        return endpoint, "POST" if endpoint.startswith("xxl.") else method

    known, urls = set(), populated.site.url_map.bind("localhost")
    for route in ROUTES:
        method, path = route.call.format(**populated.things).partition("?")[0].split()
        if path not in ("/api/registry", "/api/registryRemove", "/api/callback"):
            known.add(view(urls.match(path, method)[0], method))
    served = {
        view(rule.endpoint, method)
        for rule in populated.site.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    assert served - known == set()


@pytest.mark.parametrize("caller", sorted(ANYONE))
def test_a_caller_does_and_sees_exactly_what_its_role_allows(populated, caller, caplog):
    caplog.set_level("DEBUG", "jobroll_admin")
    faults = [
        f"{route.call} {route.body or ''}: {fault}"
        for route in ROUTES
        for fault in faults_in(populated, caller, route)
    ]
    assert not faults, "\n".join(faults)
    assert [secret for secret in populated.secrets if secret in caplog.text] == []


def test_every_form_needs_its_csrf_token(populated):
    for route in CONSOLE:
        if not route.call.startswith("GET"):
            reply = populated.call("admin", route, csrf=False)
            assert not populated.undo(), route.call
            assert reply.status_code == 400 or route.call == "POST /sign-in", route.call


def test_another_apps_thing_looks_like_one_that_does_not_exist(populated):
    def answer(route, ids):
        reply = populated.call("editor", route, **ids)
        assert not populated.undo(), route.call
        return reply.status_code, re.sub(r'\d+|csrf_token" value=".*?"', "", reply.text)

    for route in ROUTES:
        if any(f"{{{name}}}" in str(route) for name in populated.others):
            missing = dict.fromkeys(populated.others, 999)
            assert answer(route, populated.others) == answer(route, missing), route.call


def test_no_count_chart_or_list_moves_with_another_apps_work(populated):
    def everything(caller):
        # The registry's revision is the one number that all apps share.
        changing = r'csrf_token" value=".*?"|"revision": ?\d+|<versions__delta>\d+'
        return {r.call: re.sub(changing, "", populated.call(caller, r).text) for r in READS}

    callers = ["viewer", "editor", "executor", "admin"]
    before = {caller: everything(caller) for caller in callers}
    populated.keep_busy("payroll", 3)
    populated.world.beat(2, "payroll", kind="removal", boot="boot")
    after = {caller: everything(caller) for caller in callers}
    populated.undo()
    for call in ("GET /", "GET /metrics", "GET /executors", "GET /runs"):
        assert after["admin"][call] != before["admin"][call]
    for caller in callers[:-1]:
        for call, text in after[caller].items():
            assert text == before[caller][call], f"{call} as {caller}"


def test_an_executors_token_reports_only_on_its_own_apps_runs(populated):
    run = populated.things["running"]
    callback = Route(set(), "POST /api/callback", [{"logId": run, "handleCode": 200}])
    log = Route(
        set(), "POST /api/jobroll/report", {"logs": [{"id": run, "offset": 0, "text": "x"}]}
    )
    for route in (callback, log):
        populated.call("outside executor", route)
        assert not populated.undo()
        populated.call("executor", route)
        assert populated.undo()


def test_old_runs_give_no_hold_on_a_job_that_has_moved_to_another_app(populated):
    patch_job(
        populated.ctx, SYSTEM, populated.things["job"], {"app": "payroll", "name": "payroll moved"}
    )
    try:
        told = [r.call for r in READS if "payroll moved" in populated.call("editor", r).text]
        reruns = [populated.call("editor", r).status_code for r in ROUTES if "}/rerun" in r.call]
    finally:
        populated.undo()
    assert told == []
    assert all(status in (403, 404, 409) for status in reruns), reruns
