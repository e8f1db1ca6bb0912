"""The API behind XXL-JOB's console, and its job OpenAPI."""

import pytest

from harness.admin import ACCESS_TOKEN, API_TOKEN, PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts.users import create_user
from jobroll_admin.services.apps import list_apps, save_app, set_app_token
from jobroll_admin.services.jobs.editor import patch_job
from jobroll_admin.services.jobs.queries import get_job
from jobroll_admin.services.runs.listing import list_runs
from tests.access.visitors import is_signed_in, sign_in

JOB = {
    "jobDesc": "对账",
    "author": "Li",
    "scheduleType": "CRON",
    "scheduleConf": "0 0 2 * * ?",
    "misfireStrategy": "DO_NOTHING",
    "executorRouteStrategy": "FIRST",
    "executorBlockStrategy": "SERIAL_EXECUTION",
    "glueType": "BEAN",
    "executorHandler": "settle",
    "executorParam": "usual",
    "executorTimeout": "",
}
ADDRESSES = ["http://127.0.0.1:9991/", "http://127.0.0.1:9992/", "http://127.0.0.1:9993/"]


class Script:
    """Someone's automation, logged in."""

    def __init__(self, ctx, name="admin", login="/auth/doLogin"):
        save_app(ctx, SYSTEM, "billing")
        self.ctx, self.client = ctx, create_app(Intake(ctx)).test_client()
        self.group = next(app.id for app in list_apps(ctx, SYSTEM) if app.name == "billing")
        self.ok(login, userName=name, password=PASSWORD)

    def call(self, path, **fields):
        response = self.client.post(path, data=fields)
        assert response.status_code == 200
        return response.json

    def ok(self, path, **fields):
        reply = self.call(path, **fields)
        assert reply["code"] == 200, reply
        return reply["data"]

    def refusal(self, path, **fields):
        reply = self.call(path, **fields)
        assert reply["code"] == 500
        return reply["msg"]

    def form(self, **fields):
        return JOB | {"jobGroup": self.group} | fields

    def add(self, **fields):
        return int(self.ok("/jobinfo/insert", **self.form(**fields)))

    def rows(self, kind="jobinfo", **filters):
        return self.ok(f"/{kind}/pageList", **filters)["data"]

    def row(self, job_id):
        return next(row for row in self.rows() if row["id"] == job_id)

    def job(self, job_id):
        return get_job(self.ctx, SYSTEM, job_id)


@pytest.fixture
def script(make_ctx):
    return Script(make_ctx())


def member(script, role):
    create_user(script.ctx, SYSTEM, role, PASSWORD, {"billing": role})
    return Script(script.ctx, role)


@pytest.mark.parametrize("prefix", ["", "/xxl-job-admin"])
def test_the_oldest_spelling_manages_a_job(make_ctx, prefix):
    script = Script(make_ctx(), login=f"{prefix}/login")
    assert script.client.get_cookie("XXL_JOB_LOGIN_IDENTITY").http_only
    form = script.form(scheduleType="", scheduleConf="", misfireStrategy="", jobCron="0 5 * * * ?")
    job_id = script.call(f"{prefix}/jobinfo/add", **form, stray="x")["content"]
    script.ok(f"{prefix}/jobinfo/start", id=job_id)
    page = script.call(f"{prefix}/jobinfo/pageList", start=0, length=10, triggerStatus=1)
    assert page.keys() == {"recordsTotal", "recordsFiltered", "data"}
    assert [(str(row["id"]), row["jobCron"]) for row in page["data"]] == [(job_id, "0 5 * * * ?")]
    script.ok(f"{prefix}/jobinfo/remove", id=job_id)
    assert script.call(f"{prefix}/jobinfo/pageList")["recordsTotal"] == 0


def test_the_newest_spelling_manages_a_job(script):
    job_id = script.add(executorFailRetryCount=2, executorBlockStrategy="COVER_EARLY")
    spec = script.job(job_id).spec
    assert (spec.enabled, spec.retries, spec.overlap, spec.misfire) == (False, 2, "replace", "skip")
    for action, status in (("start", 1), ("stop", 0)):
        script.ok(f"/jobinfo/{action}", **{"ids[]": job_id})
        assert script.row(job_id)["triggerStatus"] == status
    assert "exactly once" in script.refusal("/jobinfo/delete", **{"ids[]": [job_id, 99]})
    script.ok("/jobinfo/delete", **{"ids[]": job_id})
    assert script.ok("/jobinfo/pageList", offset=0)["total"] == 0


def test_jobs_are_filtered_and_paged(ctx):
    script = Script(ctx)
    first = script.add(jobDesc="Nightly 100%", author="Wang Wu", triggerStatus=1)
    second = script.add(executorHandler="other")

    def ids(**filters):
        return [row["id"] for row in script.rows(**filters)]

    assert ids(jobGroup=-1, triggerStatus=-1, jobDesc="", author="") == [second, first]
    assert ids(jobDesc="%") == ids(author="wang") == ids(triggerStatus=1) == [first]
    assert ids(executorHandler="OTH") == ids(triggerStatus=0) == [second]
    assert ids(jobGroup=script.group + 1) == ids(author="settle") == []
    assert ids(offset=1, pagesize=1) == [first]
    assert script.ok("/jobinfo/pageList", pagesize=1)["total"] == 2
    assert (ids(pagesize=0), script.ok("/jobinfo/pageList", pagesize=0)["total"]) == ([], 2)


def test_a_repeated_description_gets_the_id_and_keeps_it_through_an_update(script):
    script.add()
    second = script.add()
    script.ok("/jobinfo/update", **script.form(id=second, author="Zhao"))
    assert (script.row(second)["jobDesc"], script.row(second)["author"]) == (
        f"对账 #{second}",
        "Zhao",
    )


def test_writing_a_row_back_keeps_what_xxl_job_has_no_word_for(script):
    job_id = script.add(alarmEmail="ops@example.com", triggerStatus=1)
    ours = {"overlap": "allow", "misfire": "all", "shards": 3, "notify": ["pager", "a@example.com"]}
    before = patch_job(script.ctx, SYSTEM, job_id, ours).spec
    script.ok("/jobinfo/update", **script.row(job_id) | {"executorParam": "new"})
    assert script.job(job_id).spec == before.model_copy(update={"params": "new"})


def test_a_stopped_child_still_follows_its_parent_but_not_its_schedule(script):
    child = script.add(jobDesc="child")
    parent = script.add(childJobId=f"{child},")
    assert script.row(parent)["childJobId"] == str(child)
    for action, scheduled in (("stop", False), ("start", True), ("stop", False)):
        script.ok(f"/jobinfo/{action}", id=child)
        job = script.job(child)
        assert (job.spec.enabled, job.spec.after_any) == (True, [parent])
        assert (job.next_at is not None) == scheduled
    script.ok("/jobinfo/delete", id=parent)
    assert script.job(child).spec.after_any == []


def test_giving_a_stopped_job_a_schedule_does_not_start_it(script):
    job_id = script.add(scheduleType="NONE", triggerStatus=1)
    assert "no due time" in script.refusal("/jobinfo/start", id=job_id)
    script.ok("/jobinfo/update", **script.form(id=job_id, scheduleType="FIX_RATE", scheduleConf=5))
    assert (script.job(job_id).spec.every, script.job(job_id).next_at) == (5, None)


def test_a_job_with_a_fixed_delay_stays_started_while_its_fire_is_open(world):
    script = Script(world.ctx)
    job_id, stopped = script.add(scheduleType="FIX_DELAY", scheduleConf=60), script.add()
    world.join(boot="boot")
    script.ok("/jobinfo/start", id=job_id)
    assert len(world.step()) == 1
    script.ok("/jobinfo/start", id=job_id)
    [row] = script.rows(triggerStatus=1)
    assert (row["scheduleType"], row["scheduleConf"], row["triggerStatus"]) == (
        "FIX_DELAY",
        "60",
        1,
    )
    assert [row["id"] for row in script.rows(triggerStatus=0)] == [stopped]
    script.ok("/jobinfo/update", **script.form(id=job_id))
    assert (script.job(job_id).spec.fixed_delay, script.row(job_id)["triggerStatus"]) == (None, 1)


def test_a_bad_job_is_refused_with_the_cause(script):
    for fields, words in [
        ({"scheduleConf": "0 0 25 * * ?"}, "hour must be"),
        ({"scheduleType": "HOURLY"}, "scheduleType must be"),
        ({"executorRouteStrategy": "NEAREST"}, "executorRouteStrategy must be one of"),
        ({"scheduleType": "FIX_RATE", "scheduleConf": "1.5"}, "scheduleConf must be whole"),
        ({"jobDesc": " "}, "jobDesc is required"),
        ({"executorHandler": " "}, "executorHandler is required"),
        ({"executorTimeout": "soon"}, "executorTimeout must be"),
        ({"jobGroup": 10**30}, "There is no app"),
        ({"childJobId": "404"}, "There is no job 404"),
        ({"childJobId": "1;x"}, "childJobId must be"),
        ({"alarmEmail": "nobody"}, "alarmEmail must be"),
        ({"executorParam": "\0"}, "NUL"),
    ]:
        assert words in script.refusal("/jobinfo/insert", **script.form(**fields))
    assert script.rows() == []


def test_a_trigger_takes_a_param_and_only_the_apps_own_addresses(script):
    job_id = script.add()
    save_app(script.ctx, SYSTEM, "billing", addresses=ADDRESSES)
    foreign = f"{ADDRESSES[0]},http://127.0.0.1:1/"
    assert "only executors" in script.refusal("/jobinfo/trigger", id=job_id, addressList=foreign)
    script.ok("/jobinfo/trigger", id=job_id)
    script.ok("/jobinfo/trigger", id=job_id, executorParam="once", addressList=ADDRESSES[1][:-1])
    runs = list_runs(script.ctx, SYSTEM).items
    assert [(run.fire.params, run.target) for run in runs] == [("once", ADDRESSES[1]), ("", None)]


def test_runs_are_listed_and_killed(script):
    job_id = script.add()
    script.ok("/jobinfo/trigger", id=job_id)
    always = "2020-01-01 00:00:00 - 2199-01-01 00:00:00"
    [row] = script.rows("joblog", jobId=job_id, logStatus=3, filterTime=always)
    script.ok("/joblog/logKill", id=row["id"])
    assert [each["triggerCode"] for each in script.rows("joblog", logStatus=2)] == [500]
    assert script.rows("joblog", filterTime="2020-01-01 00:00:00 - 2020-01-02 00:00:00") == []
    assert "filterTime must" in script.refusal("/joblog/pageList", filterTime="yesterday")


def test_groups_are_apps(script):
    group = {"appname": "shipping", "title": "物流", "addressType": 1}
    script.ok("/jobgroup/insert", **group, addressList=",".join(ADDRESSES))
    [row] = script.rows("jobgroup", title="物")
    assert (row["addressType"], row["registryList"]) == (1, ADDRESSES)
    assert "renamed" in script.refusal("/jobgroup/update", id=row["id"], appname="other")
    script.ok("/jobgroup/update", **group | {"id": row["id"], "addressType": 0})
    assert script.ok("/jobgroup/loadById", id=row["id"])["registryList"] is None
    script.ok("/jobgroup/remove", id=row["id"])
    assert [row["appname"] for row in script.rows("jobgroup")] == ["billing"]


def test_adding_a_group_again_overwrites_nothing(script):
    group = {"appname": "billing", "addressType": 1, "addressList": ADDRESSES[0]}
    for title in ("first", "second"):
        script.ok("/jobgroup/insert", **group, title=title)
    assert "exists" in script.refusal("/jobgroup/insert", appname="billing", addressType=0)
    [row] = script.rows("jobgroup")
    assert (row["title"], row["registryList"]) == ("first", ADDRESSES[:1])


def test_a_script_job_may_get_its_source_later(script):
    job_id = script.add(glueType="GLUE_SHELL", executorHandler="")
    script.ok("/jobcode/save", id=job_id, glueSource="echo 1")
    row = script.row(job_id)
    assert (row["glueType"], row["glueSource"]) == ("GLUE_SHELL", "echo 1")


def test_only_administrators_see_or_write_scripts(script):
    shell = {"glueType": "GLUE_SHELL", "glueSource": "echo 1", "executorHandler": ""}
    job_id = script.add(**shell)
    script.ok("/jobcode/save", id=job_id, glueSource="echo 2\r\n", glueRemark="second")
    editor = member(script, "editor")
    editor.ok("/jobinfo/update", **script.form(**shell, id=job_id))
    assert "administrator" in editor.refusal("/jobinfo/insert", **script.form(**shell))
    assert "administrator" in editor.refusal("/jobcode/save", id=job_id, glueSource="echo 3")
    assert (editor.row(job_id)["glueType"], editor.row(job_id)["glueSource"]) == ("GLUE_SHELL", "")
    assert script.row(job_id)["glueSource"] == "echo 2\n"


def test_roles_apply(script):
    job_id = script.add()
    script.ok("/jobgroup/insert", appname="secret")
    hidden = script.add(jobGroup=script.rows("jobgroup", appname="secret")[0]["id"])
    viewer, operator = member(script, "viewer"), member(script, "operator")
    assert [row["id"] for row in viewer.rows()] == [job_id]
    for action in ("start", "stop", "trigger"):
        assert "operator role" in viewer.refusal(f"/jobinfo/{action}", id=job_id)
        assert "There is no job" in operator.refusal(f"/jobinfo/{action}", id=hidden)
        operator.ok(f"/jobinfo/{action}", id=job_id)
    assert "editor role" in operator.refusal("/jobinfo/delete", id=job_id)
    assert "editor role" in operator.refusal("/jobinfo/update", **script.form(id=job_id))
    assert "administrator" in operator.refusal("/jobgroup/insert", appname="mine")


def test_its_cookie_and_the_consoles_session_each_open_only_their_own_door(script):
    assert not is_signed_in(script.client)
    browser = sign_in(script.client.application.test_client())
    open_to_all = ("login", "logout", "to_login")
    for rule in browser.application.url_map.iter_rules():
        if rule.endpoint.startswith("xxl.") and rule.endpoint[4:] not in open_to_all:
            path = rule.rule.partition("<")[0] + ("startJob" if rule.arguments else "")
            reply = browser.post(path, headers={"Authorization": f"Bearer {API_TOKEN}"}).json
            assert "not signed in" in reply["msg"] or "ACCESS-TOKEN" in reply["msg"], path


def test_a_wrong_password_or_an_ended_session_is_refused(make_ctx):
    script = Script(make_ctx(), login="/login")
    assert "wrong" in script.refusal("/login", userName="admin", password="123456")
    cookie = script.client.get_cookie("XXL_JOB_LOGIN_IDENTITY")
    script.ok("/logout")
    script.client.set_cookie(cookie.key, cookie.value)
    assert script.client.post("/jobinfo/pageList").location == "/toLogin"


def test_the_openapi_reaches_only_the_jobs_of_its_token(script):
    save_app(script.ctx, SYSTEM, "shipping")
    set_app_token(script.ctx, SYSTEM, "shipping", "its-own-token")

    def call(name, body, token=ACCESS_TOKEN, app="billing"):
        headers = {"XXL-JOB-ACCESS-TOKEN": token, "XXL-JOB-APPNAME": app}
        return script.client.post(f"/api/{name}", json=body, headers=headers).json

    body = script.form(name="by OpenAPI", jobDesc=None, executorTimeout=5)
    job = {"id": int(call("addJob", body)["data"])}
    assert call("updateJob", body | job | {"executorParam": "new"})["code"] == 200
    assert script.job(job["id"]).spec.params == "new"
    for name in ("startJob", "stopJob", "triggerJob", "removeJob"):
        assert "There is no job" in call(name, job, "its-own-token", "shipping")["msg"]
        assert "token" in call(name, job, app="shipping")["msg"]
        assert call(name, job)["code"] == 200
    assert [run.fire.params for run in list_runs(script.ctx, SYSTEM).items] == [""]
    shell = {"glueType": "GLUE_SHELL", "glueSource": "id"}
    assert "administrator" in call("addJob", body | shell)["msg"]
    assert "JSON object" in call("addJob", [])["msg"]
