"""Every route, who may use it, and a call to it that succeeds for them.

A name in braces stands for a thing in the populated. Roles are roles in the app `billing`.
"""

from typing import Any, NamedTuple

ADMIN = {"admin"}
EDITOR = {"editor"} | ADMIN
OPERATOR = {"operator"} | EDITOR
VIEWER = {"viewer"} | OPERATOR
# Lists and forms that show each user only their own apps. The outsider edits another app.
USER = {"outsider"} | VIEWER
SOME_EDITOR = {"outsider"} | EDITOR
EXECUTOR = {"executor"}
ANY_EXECUTOR = {"outside executor"} | EXECUTOR
ANYONE = {"stranger"} | USER | ANY_EXECUTOR
NOBODY = set()


class Route(NamedTuple):
    allowed: set[str]
    call: str
    body: Any = None


JOB = {"app": "billing", "name": "new", "handler": "work"}
CALLS = {"app": "billing", "calls": [{}]}
RANGE = {"start": "2030-03-01T00:00:00Z", "end": "2030-03-02T00:00:00Z"}
LOGIN = {"password": "{password}"}
CHANNEL = {"name": "new", "url": "{webhook}"}

CONSOLE = [
    Route(ANYONE, "GET /static/any/base.css"),
    Route(ANYONE, "GET /sign-in"),
    Route(ANYONE, "POST /sign-in", LOGIN | {"username": "outsider"}),
    Route(NOBODY, "GET /sign-in/oidc"),
    Route(NOBODY, "GET /sign-in/oidc/callback"),
    Route(ANYONE, "POST /sign-out"),
    Route(USER, "GET /"),
    Route(USER, "GET /account"),
    Route(USER, "POST /account", dict.fromkeys(["old", "new", "again"], "{password}")),
    Route(USER, "GET /tokens"),
    Route(USER, "GET /tokens/new"),
    Route(
        VIEWER,
        "POST /tokens/new",
        {"name": "new", "app": "billing", "role": "viewer", "lifetime": 7},
    ),
    Route(ADMIN, "POST /tokens/{token}/revoke"),
    Route(USER, "GET /jobs"),
    Route(USER, "GET /jobs?app={other_app}&status=failing"),
    Route(USER, "GET /jobs?q=roll"),
    Route(VIEWER, "GET /jobs/{job}"),
    Route(VIEWER, "GET /jobs/{child}"),
    Route(OPERATOR, "POST /jobs/pause", {"id": "{job}"}),
    Route(OPERATOR, "POST /jobs/resume", {"id": "{job}"}),
    Route(OPERATOR, "POST /jobs/run", {"id": "{job}"}),
    # A job that the caller cannot see is passed over, as one that has been deleted is.
    Route(OPERATOR, "POST /jobs/run", {"id": ["{job}", "{other_job}"]}),
    Route(ADMIN, "POST /jobs/run", {"id": "{other_job}"}),
    Route(EDITOR, "POST /jobs/{left_code}/adopt"),
    Route(EDITOR, "POST /jobs/{spare}/delete"),
    Route(SOME_EDITOR, "GET /jobs/new"),
    Route(EDITOR, "GET /jobs/new?copy={child}"),
    Route(EDITOR, "POST /jobs/new", JOB),
    Route(EDITOR, "GET /jobs/{child}/edit"),
    Route(EDITOR, "POST /jobs/{spare}/edit", {"params": "new", "shown": "{{}}", "version": 1}),
    Route(SOME_EDITOR, "POST /jobs/preview", {"app": "{other_app}", "shown": "{{}}"}),
    Route(OPERATOR, "GET /jobs/{job}/trigger"),
    Route(OPERATOR, "POST /jobs/{job}/trigger"),
    Route(OPERATOR, "GET /jobs/{job}/backfill"),
    Route(OPERATOR, "POST /jobs/{job}/backfill", RANGE),
    Route(ADMIN, "GET /jobs/new-script"),
    Route(ADMIN, "POST /jobs/new-script", JOB | {"language": "GLUE_SHELL", "source": "true"}),
    Route(VIEWER, "GET /jobs/{script}"),
    Route(ADMIN, "GET /jobs/{script}/script"),
    Route(ADMIN, "POST /jobs/{script}/script", {"language": "GLUE_SHELL", "source": "true"}),
    Route(USER, "GET /runs"),
    Route(USER, "GET /runs?job={other_job}"),
    Route(USER, "GET /runs?name=roll"),
    Route(VIEWER, "GET /runs/{failed}"),
    Route(VIEWER, "GET /runs/{failed}/log"),
    Route(VIEWER, "GET /runs/{failed}/log.txt"),
    Route(OPERATOR, "POST /runs/{failed}/rerun"),
    Route(OPERATOR, "POST /runs/{running}/kill"),
    Route(OPERATOR, "POST /runs/{failed}/abandon"),
    Route(OPERATOR, "POST /runs/{failed}/dismiss"),
    Route(USER, "GET /runs?address={other_address}"),
    Route(USER, "GET /failures"),
    Route(USER, "GET /failures?job={other_job}"),
    Route(OPERATOR, "POST /failures/rerun", {"id": "{open_failure}"}),
    Route(OPERATOR, "POST /failures/dismiss", {"id": "{failed}"}),
    Route(OPERATOR, "POST /jobs/{child}/waiting/release", {"scheduled_at": "{waiting_at}"}),
    Route(OPERATOR, "POST /jobs/{child}/waiting/dismiss", {"scheduled_at": "{waiting_at}"}),
    Route(USER, "GET /queue"),
    Route(USER, "GET /queue?app={other_app}"),
    Route(USER, "GET /executors"),
    Route(USER, "GET /executors?app={other_app}"),
    Route(OPERATOR, "POST /executors/{executor}/drain"),
    Route(OPERATOR, "POST /executors/{executor}/resume"),
    Route(ADMIN, "GET /channels"),
    Route(ADMIN, "GET /channels/new"),
    Route(ADMIN, "POST /channels/new", CHANNEL),
    Route(ADMIN, "GET /channels/{channel}"),
    Route(ADMIN, "POST /channels/{channel}", CHANNEL),
    Route(ADMIN, "POST /channels/{channel}/test"),
    Route(ADMIN, "POST /channels/{channel}/delete"),
    Route(ADMIN, "POST /channels/discard", {"channel": "missing"}),
    Route(ADMIN, "GET /apps"),
    Route(ADMIN, "GET /apps/new"),
    Route(ADMIN, "POST /apps/new", {"name": "new"}),
    Route(ADMIN, "GET /apps/{app}"),
    Route(ADMIN, "POST /apps/{app}", {"title": "new"}),
    Route(ADMIN, "POST /apps/{app}/token"),
    Route(ADMIN, "POST /apps/{empty_app}/delete"),
    Route(ADMIN, "GET /users"),
    Route(ADMIN, "GET /users/new"),
    Route(ADMIN, "POST /users/new", LOGIN | {"name": "new"}),
    Route(ADMIN, "GET /users/{user}"),
    Route(ADMIN, "POST /users/{user}", {"is_admin": "on"}),
    Route(ADMIN, "POST /users/{user}/delete"),
    Route(ADMIN, "GET /nodes"),
    Route(ADMIN, "GET /audit"),
    Route(ADMIN, "GET /audit?q=bill&action=job.create"),
]

API = [
    Route(ANYONE, "GET /healthz"),
    Route(ANYONE, "GET /api/v1/openapi.json"),
    Route(USER, "GET /metrics"),
    Route(USER, "GET /api/v1/schedule/preview?cron=@daily"),
    Route(USER, "GET /api/v1/jobs"),
    Route(USER, "GET /api/v1/jobs?app={other_app}"),
    Route(EDITOR, "POST /api/v1/jobs", JOB),
    Route(ADMIN, "POST /api/v1/jobs", [JOB, JOB | {"app": "{other_app}"}]),
    Route(VIEWER, "GET /api/v1/jobs/{child}"),
    Route(VIEWER, "GET /api/v1/jobs/{script}"),
    Route(EDITOR, "PATCH /api/v1/jobs/{spare}", {"params": "new"}),
    Route(ADMIN, "PATCH /api/v1/jobs/{spare}", {"app": "{other_app}"}),
    Route(EDITOR, "DELETE /api/v1/jobs/{spare}"),
    Route(EDITOR, "POST /api/v1/jobs/{left_code}/adopt"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/pause"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/resume"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/trigger"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/backfill", RANGE),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/hold"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/release"),
    Route(OPERATOR, "POST /api/v1/jobs/{job}/cancel", {"waiting": True}),
    Route(USER, "GET /api/v1/pools"),
    Route(EDITOR, "PUT /api/v1/apps/billing/pools/new", {"concurrency": 1}),
    Route(EDITOR, "DELETE /api/v1/apps/billing/pools/spare"),
    Route(OPERATOR | EXECUTOR, "POST /api/v1/tasks/enqueue", CALLS | {"job": {"name": "task"}}),
    Route(EDITOR | EXECUTOR, "POST /api/v1/tasks/enqueue", CALLS | {"job": JOB}),
    Route(OPERATOR, "POST /api/v1/tasks/enqueue", CALLS | {"job": {"name": "spare"}}),
    Route(
        OPERATOR | EXECUTOR,
        "POST /api/v1/tasks/cancel",
        {"app": "billing", "name": "task", "key": "k"},
    ),
    Route(VIEWER | EXECUTOR, "GET /api/v1/tasks/calls/{call}"),
    Route(VIEWER, "GET /api/v1/tasks/calls/{failed}"),
    Route(OPERATOR | EXECUTOR, "POST /api/v1/tasks/calls/{call}/cancel"),
    Route(OPERATOR, "POST /api/v1/tasks/calls/{running}/cancel"),
    Route(VIEWER | EXECUTOR, "GET /api/v1/runs/{reader}/inputs?claim={claim}"),
    Route(VIEWER, "GET /api/v1/runs/{reader}/inputs?claim=1"),
    Route(VIEWER | EXECUTOR, "GET /api/v1/runs/{reader}/inputs/{read_fire}?claim={claim}"),
    Route(USER, "GET /api/v1/runs?job={other_job}&key=k"),
    Route(USER, "GET /api/v1/export"),
    Route(EDITOR, "POST /api/v1/apply", [JOB]),
    Route(USER, "GET /api/v1/runs"),
    Route(USER, "GET /api/v1/runs?job={other_job}"),
    Route(VIEWER, "GET /api/v1/runs/{failed}"),
    Route(VIEWER, "GET /api/v1/runs/{failed}/outcome"),
    Route(VIEWER, "GET /api/v1/runs/{failed}/log"),
    Route(OPERATOR, "POST /api/v1/runs/{running}/kill"),
    Route(OPERATOR, "POST /api/v1/runs/{failed}/abandon"),
    Route(OPERATOR, "POST /api/v1/runs/{failed}/dismiss"),
    Route(OPERATOR, "POST /api/v1/runs/{failed}/rerun"),
    Route(USER, "GET /api/v1/runs?address={other_address}&time=due&since=2030-01-01T00:00:00Z"),
    Route(USER, "GET /api/v1/failures"),
    Route(USER, "GET /api/v1/failures?job={other_job}"),
    Route(OPERATOR, "POST /api/v1/failures/rerun", {"runs": ["{open_failure}"]}),
    Route(OPERATOR, "POST /api/v1/failures/dismiss", {"runs": ["{failed}"]}),
    Route(OPERATOR, "POST /api/v1/jobs/{child}/waiting/release", {"scheduled_at": "{waiting_at}"}),
    Route(OPERATOR, "POST /api/v1/jobs/{child}/waiting/dismiss", {"scheduled_at": "{waiting_at}"}),
    Route(USER, "GET /api/v1/queue"),
    Route(USER | ANY_EXECUTOR, "GET /api/v1/registry"),
    Route(USER | ANY_EXECUTOR, "GET /api/v1/registry?app={other_app}"),
    Route(USER | ANY_EXECUTOR, "GET /api/v1/registry/delta?since=0"),
    Route(USER, "GET /api/v1/executors"),
    Route(OPERATOR, "POST /api/v1/executors/{executor}/drain"),
    Route(OPERATOR, "POST /api/v1/executors/{executor}/resume"),
    Route(USER, "GET /api/v1/apps"),
    Route(VIEWER, "GET /api/v1/apps/billing"),
    Route(ADMIN, "PUT /api/v1/apps/billing", {"addresses": ["{stub}"]}),
    Route(ADMIN, "DELETE /api/v1/apps/elsewhere"),
    Route(ADMIN, "POST /api/v1/apps/billing/token"),
    Route(ADMIN, "DELETE /api/v1/apps/billing/token"),
    Route(ADMIN, "GET /api/v1/users"),
    Route(ADMIN, "POST /api/v1/users", LOGIN | {"name": "new"}),
    Route(ADMIN, "GET /api/v1/users/{user}"),
    Route(ADMIN, "PATCH /api/v1/users/{user}", {"is_admin": True}),
    Route(ADMIN, "DELETE /api/v1/users/{user}"),
    Route(ADMIN, "GET /api/v1/tokens"),
    Route(ADMIN, "POST /api/v1/tokens", {"name": "new", "grants": {"billing": "viewer"}}),
    Route(ADMIN, "DELETE /api/v1/tokens/{token}"),
    Route(ADMIN, "GET /api/v1/channels"),
    Route(ADMIN, "POST /api/v1/channels", CHANNEL),
    Route(USER, "GET /api/v1/channels/stuck"),
    Route(ADMIN, "DELETE /api/v1/channels/stuck?channel=missing"),
    Route(ADMIN, "GET /api/v1/channels/{channel}"),
    Route(ADMIN, "PATCH /api/v1/channels/{channel}", {"url": "{webhook}"}),
    Route(ADMIN, "DELETE /api/v1/channels/{channel}"),
    Route(ADMIN, "POST /api/v1/channels/{channel}/test"),
    Route(ADMIN, "POST /api/v1/channels/test", CHANNEL),
    Route(ADMIN, "GET /api/v1/nodes"),
    Route(ADMIN, "GET /api/v1/audit"),
    Route(USER, "GET /api/v1/audit?job={child}"),
    Route(USER, "GET /api/v1/audit?job={other_job}"),
]

BEAT = {"registryGroup": "EXECUTOR", "registryKey": "billing", "registryValue": "{stub}"}
INFO = {
    "jobGroup": "{app}",
    "jobDesc": "new",
    "scheduleType": "NONE",
    "executorHandler": "work",
    "executorRouteStrategy": "FIRST",
    "executorBlockStrategy": "SERIAL_EXECUTION",
}
SHELL = {"glueType": "GLUE_SHELL", "glueSource": "true"}

EXECUTORS = [
    Route(EXECUTOR, "POST /api/registry", BEAT),
    Route(EXECUTOR, "POST /api/registryRemove", BEAT),
    Route(EXECUTOR, "POST /api/jobroll/probe", BEAT),
    Route(EXECUTOR, "POST /api/jobroll/declare", {"app": "billing", "jobs": [JOB], "age": 0}),
    Route(
        EXECUTOR,
        "POST /api/jobroll/pull",
        {"app": "billing", "address": "a", "boot": "b", "wait": 0},
    ),
    # A result for another app's run is dropped, as one for an unknown run is.
    Route(ANY_EXECUTOR, "POST /api/callback", []),
    Route(ANY_EXECUTOR, "POST /api/jobroll/report", {}),
    Route(EXECUTOR, "POST /api/addJob", INFO),
    Route(NOBODY, "POST /api/addJob", INFO | SHELL),
    Route(EXECUTOR, "POST /api/updateJob", INFO | {"id": "{spare}"}),
    Route(EXECUTOR, "POST /api/removeJob", {"id": "{spare}"}),
    Route(EXECUTOR, "POST /api/startJob", {"id": "{job}"}),
    Route(EXECUTOR, "POST /api/stopJob", {"id": "{job}"}),
    Route(EXECUTOR, "POST /api/triggerJob", {"id": "{job}"}),
    Route(NOBODY, "POST /api/triggerJob", {"id": "{other_job}"}),
]

XXL = [
    Route(ANYONE, "POST /auth/doLogin", LOGIN | {"userName": "outsider"}),
    Route(ANYONE, "POST /logout"),
    Route(NOBODY, "POST /toLogin"),
    Route(ADMIN, "POST /jobgroup/save", {"appname": "new"}),
    Route(ADMIN, "POST /jobgroup/update", {"appname": "billing", "id": "{app}"}),
    Route(ADMIN, "POST /jobgroup/remove", {"id": "{empty_app}"}),
    Route(VIEWER, "POST /jobgroup/loadById", {"id": "{app}"}),
    Route(USER, "POST /jobgroup/pageList"),
    Route(EDITOR, "POST /jobinfo/add", INFO),
    Route(ADMIN, "POST /jobinfo/add", INFO | SHELL),
    Route(ADMIN, "POST /jobinfo/add", INFO | {"childJobId": "{other_child}"}),
    Route(EDITOR, "POST /jobinfo/update", INFO | {"id": "{spare}"}),
    Route(EDITOR, "POST /jobinfo/remove", {"id": "{spare}"}),
    Route(OPERATOR, "POST /jobinfo/start", {"id": "{job}"}),
    Route(OPERATOR, "POST /jobinfo/stop", {"id": "{job}"}),
    Route(OPERATOR, "POST /jobinfo/trigger", {"id": "{job}"}),
    Route(ADMIN, "POST /jobcode/save", {"id": "{script}", "glueSource": "true"}),
    Route(USER, "POST /jobinfo/pageList"),
    Route(USER, "POST /joblog/pageList"),
    Route(VIEWER, "POST /joblog/logDetailCat", {"logId": "{failed}"}),
    Route(OPERATOR, "POST /joblog/logKill", {"id": "{running}"}),
]

EUREKA = [
    Route(USER | ANY_EXECUTOR, "GET /eureka/apps"),
    Route(USER | ANY_EXECUTOR, "GET /eureka/apps/delta"),
    Route(VIEWER | EXECUTOR, "GET /eureka/apps/BILLING"),
    Route(ADMIN, "GET /eureka/apps/{other_app}"),
]

ROUTES = CONSOLE + API + EXECUTORS + XXL + EUREKA
