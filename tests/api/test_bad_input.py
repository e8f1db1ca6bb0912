import json

from jobroll_executor.wire import BODY_LIMIT

JOB = {"app": "billing", "name": "new", "handler": "work"}
HUGE = 10**30
UNSTORABLE = ["a\0b", "a\ud800b"]

# The call, its body, and the status and a word that the answer must have.
MISTAKES = [
    ("GET", "/jobs?ap=billing", None, 400, "Did you mean app?"),
    ("GET", "/jobs?app=a&app=b", None, 400, "app"),
    ("GET", "/jobs?app=a%00b", None, 400, "app"),
    ("GET", "/jobs?search=%00", None, 400, "search"),
    ("GET", "/jobs?limit=1001", None, 400, "limit"),
    ("GET", f"/jobs?cursor={HUGE}", None, 400, "cursor"),
    ("GET", f"/jobs/{HUGE}", None, 404, "job_id"),
    ("GET", "/jobs/" + "9" * 5000, None, 404, "job_id"),
    ("GET", f"/jobs/{2**63 - 1}", None, 404, "no job"),
    ("GET", f"/runs/{2**63 - 1}/log", None, 404, "no run"),
    ("GET", f"/runs/1/log?offset={2**31}", None, 400, "offset"),
    ("GET", f"/runs?job={HUGE}", None, 400, "job"),
    ("GET", "/runs?state=done", None, 400, "succeeded"),
    ("GET", "/runs?since=1700000000", None, 400, "since"),
    ("GET", "/runs?since=2027-01-01T00:00:00", None, 400, "since"),
    ("GET", "/registry/delta?since=0&wait=nan", None, 400, "wait"),
    ("GET", "/apps/a%00b", None, 404, "app"),
    ("GET", "/nothing", None, 404, "openapi.json"),
    ("PUT", "/jobs", None, 405, "PUT"),
    ("POST", "/jobs", "a job", 400, "object"),
    ("POST", "/jobs", [JOB, 7], 400, "Job 2"),
    ("POST", "/jobs", JOB | {"after": [HUGE]}, 400, "after"),
    ("POST", "/jobs", JOB | {"retry_delay": float("nan")}, 400, "retry_delay"),
    ("POST", "/jobs", JOB | {"at": "0001-01-01T00:00:00+23:00"}, 400, "at"),
    ("POST", "/jobs/1/pause", {"until": "noon"}, 400, "until"),
    ("POST", "/jobs/1/trigger", {"param": "x"}, 400, "Did you mean params?"),
    ("POST", "/jobs/1/trigger", {"params": 1}, 400, "params"),
    ("POST", "/jobs/1/trigger", [{}, {"delay": -1}], 400, "Trigger 2: delay"),
    ("POST", "/jobs/1/trigger", [{}] * 1001, 400, "at most 1,000"),
    ("POST", "/jobs/1/trigger", {"priority": 101}, 400, "priority"),
    ("POST", "/jobs/1/trigger", {"key": " "}, 400, "key"),
    ("POST", "/jobs/1/cancel", {}, 400, "key"),
    ("PUT", "/apps/billing/pools/mail", {"rate": "100"}, 400, "100/s"),
    ("POST", "/jobs/1/trigger", {"scheduled_at": "0001-01-01T00:00:00Z"}, 400, "scheduled_at"),
    ("POST", "/jobs/1/trigger", {"address": "http://127.0.0.1:1/"}, 400, "address"),
    ("PATCH", "/jobs/1", {"version": True}, 400, "version"),
    ("PATCH", "/jobs/1", [], 400, "object"),
    *(
        ("POST", "/jobs", JOB | {field: text}, 400, field)
        for field in ("name", "params", "cron", "timezone", "owner", "route")
        for text in UNSTORABLE
    ),
    *(
        mistake
        for text in UNSTORABLE
        for mistake in [
            ("POST", "/jobs", JOB | {text: 1}, 400, ""),
            ("POST", "/jobs", JOB | {"after": [text]}, 400, "after"),
            ("POST", "/jobs/1/trigger", {"params": text}, 400, "params"),
            ("PUT", "/apps/billing", {"addresses": [text]}, 400, "addresses"),
            ("POST", "/tokens", {"name": "t", "grants": {text: "viewer"}}, 400, ""),
        ]
    ),
]


def test_a_mistake_is_refused_by_name_and_changes_nothing(any_api):
    job = any_api.job()
    audit = any_api.get("/audit")
    for method, path, body, status, word in MISTAKES:
        path = path.replace("/jobs/1/", f"/jobs/{job}/")
        message = any_api.refusal(method, path, status=status, data=json.dumps(body))
        assert word in message, (method, path, body)
    assert any_api.get("/audit") == audit


def test_a_body_that_cannot_be_read_is_refused_with_the_cause(api):
    for data, status, cause in [
        (b"{'app': 1}", 400, "line 1 column 2"),
        (b'{"app": "\xff"}', 400, "utf-8"),
        (b'{"app": "a", "app": "b"}', 400, "app is given twice"),
        (b"[" * 200_000, 400, "nested"),
        (b'{"every": ' + b"9" * 10_000 + b"}", 400, "JSON"),
        (b" " * (BODY_LIMIT + 1), 413, "bytes"),
    ]:
        assert cause in api.refusal("POST", "/jobs", status=status, data=data)


def test_json_is_read_as_windows_saves_it_and_as_curl_labels_it(api):
    for encoding in ("utf-8-sig", "utf-16"):
        data = json.dumps(JOB | {"name": f"账单 {encoding}"}, ensure_ascii=False).encode(encoding)
        form = "application/x-www-form-urlencoded"
        id = api.ok("POST", "/jobs", status=201, data=data, content_type=form)["id"]
        assert api.get(f"/jobs/{id}")["name"] == f"账单 {encoding}"
