def job(name, **fields):
    return {"app": "billing", "name": name, "handler": "work", **fields}


def test_a_job_is_returned_flat_with_its_next_due_time(api):
    id = api.job(at="2999-01-01T08:00:00+08:00")
    found = api.get(f"/jobs/{id}")
    assert job("invoice", id=id, version=1, enabled=True).items() <= found.items()
    assert found["at"] == found["next_at"] == "2999-01-01T00:00:00Z"
    assert api.ok("POST", f"/jobs/{id}/pause")["enabled"] is False
    assert api.ok("POST", f"/jobs/{id}/resume")["enabled"] is True
    api.ok("DELETE", f"/jobs/{id}", status=204)
    assert api.refusal("GET", f"/jobs/{id}", status=404) == f"There is no job {id}."


def test_a_list_of_jobs_is_all_or_none_and_an_error_names_the_job(api):
    message = api.refusal("POST", "/jobs", [job("a"), job("b", retrys=1)])
    assert message == "Job 2 (b): retrys is not a known name. Did you mean retries?"
    assert "given twice" in api.refusal("POST", "/jobs", [job("a"), job("a")])
    assert "1,000" in api.refusal("POST", "/jobs", [job(str(n)) for n in range(1001)])
    assert api.get("/jobs") == {"items": [], "next": None}
    ids = api.ok("POST", "/jobs", [job("b", after=["a"]), job("a")], 201)["ids"]
    assert api.get(f"/jobs/{ids[0]}")["after"] == [ids[1]]


def test_lists_are_newest_first_and_page_by_cursor(api):
    ids = [api.job(name) for name in "abc"]
    first = api.get("/jobs?limit=2&app=billing&cursor=")
    second = api.get(f"/jobs?limit=2&cursor={first['next']}")
    assert [each["id"] for each in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert [each["id"] for each in api.get("/jobs?name=b")["items"]] == [ids[1]]
    assert api.get("/jobs?app=other")["items"] == []


def test_a_job_as_read_can_be_sent_back_but_not_over_someone_elses_edit(api):
    path = f"/jobs/{api.job(cron='0 2 * * *', exclude_dates=['2030-01-01'])}"
    read = api.get(path)
    assert api.ok("PATCH", path, read) == read
    assert api.ok("PATCH", path, read | {"params": "mine"})["version"] == 2
    assert api.refusal("PATCH", path, read | {"params": "theirs"}, 409).startswith("version")
    assert api.get(path)["params"] == "mine"


def test_a_patch_changes_only_what_it_names_and_refuses_what_cannot_change(api):
    path = f"/jobs/{api.job(cron='0 2 * * *', retries=3, timeout=9)}"
    patched = api.ok("PATCH", path, {"every": 60, "timeout": None})
    assert [patched[name] for name in ("cron", "every", "retries", "timeout")] == [None, 60, 3, 0]
    assert api.refusal("PATCH", path, {"next_at": None}) == "next_at cannot be changed."
    assert api.refusal("PATCH", path, {"id": 77}) == "id cannot be changed."


def test_a_job_says_what_its_code_owns_and_when_it_has_left_the_code(api):
    api.declare(cron="0 2 * * *")
    [found] = api.get("/jobs")["items"]
    assert ("cron" in found["code_fields"], found["left_code"]) == (True, False)
    assert "code" in api.refusal("PATCH", f"/jobs/{found['id']}", {"cron": "0 3 * * *"}, 409)
    api.register("http://127.0.0.1:9/", boot="next", handlers=["work"])
    api.as_executor("jobroll/declare", {"app": "billing", "jobs": [], "age": 0})
    assert api.get(f"/jobs/{found['id']}")["left_code"] is True
    adopted = api.ok("POST", f"/jobs/{found['id']}/adopt")
    assert (adopted["code_fields"], adopted["left_code"]) == ([], False)


def test_a_schedule_is_previewed_in_its_zone(api):
    query = "cron=30 9 * * *&timezone=America/New_York&after=2027-03-13T08:00:00+08:00&count=2"
    assert api.get(f"/schedule/preview?{query}") == {
        "next": ["2027-03-13T14:30:00Z", "2027-03-14T13:30:00Z"]
    }
    assert api.refusal("GET", "/schedule/preview?cron=61 * * * *").startswith("cron")
    assert api.refusal("GET", "/schedule/preview") == "cron is required."
