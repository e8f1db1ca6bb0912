def job(name, app="billing", **fields):
    return {"app": app, "name": name, "handler": "work", **fields}


def apply(api, *jobs, query="", **options):
    return api.ok("POST", f"/apply{query}", {"jobs": jobs}, **options)


def changes(applied):
    return {each["name"]: each["changes"] for each in applied["jobs"]}


def test_what_was_applied_is_exported_and_changes_nothing_the_second_time(any_api):
    jobs = [
        job("extract", cron="0 2 * * *", timezone="Asia/Shanghai", exclude_dates=["2030-01-01"]),
        job("load", after=["reports/sum", "extract"], timezone="UTC", retry_delay=0.5),
        job("sum", "reports", after_any=["billing/extract"], timezone="UTC"),
    ]
    planned = apply(any_api, *jobs[::-1], query="?dry_run=true")
    assert any_api.get("/export") == {"jobs": []}
    assert any_api.get("/apps")["items"] == []
    assert apply(any_api, *jobs[::-1]) == planned
    assert changes(planned)["load"]["after"] == [None, ["reports/sum", "extract"]]
    assert any_api.get("/export") == {"jobs": jobs}
    assert any_api.get("/export?app=reports") == {"jobs": jobs[2:]}
    before = any_api.get("/jobs"), any_api.get("/audit")
    assert apply(any_api, *jobs) == {"jobs": [], "unchanged": 3, "still_paused": []}
    assert (any_api.get("/jobs"), any_api.get("/audit")) == before


def test_one_bad_job_stops_them_all(any_api):
    apply(any_api, job("a"))
    before = any_api.get("/export")
    for bad, words in [
        (job("c", cron="* * *"), "Job 3 (c): cron"),
        (job("c", after=["gone"]), "after: there is no job gone for c"),
        (job("c", after=["c"]), "cycle: c -> c"),
        (job("b"), "job b of the app billing is given twice"),
    ]:
        assert words in any_api.refusal("POST", "/apply", [job("a", retries=1), job("b"), bad])
        assert any_api.get("/export") == before


def test_a_field_left_out_goes_back_to_its_default_and_a_job_left_out_stays(api):
    apply(api, job("a"), job("b"), job("c", retries=3, after=["a"]))
    assert changes(apply(api, job("c", after=["b"]))) == {
        "c": {"retries": [3, 0], "after": [["a"], ["b"]]}
    }
    assert len(api.get("/jobs")["items"]) == 3


def test_a_file_can_pause_a_job_but_never_undoes_a_pause(api):
    id = api.job("a")
    api.ok("POST", f"/jobs/{id}/pause")
    for entry in (job("a", retries=1), job("a", enabled=True)):
        assert apply(api, entry)["still_paused"] == ["billing/a"]
        assert api.get(f"/jobs/{id}")["enabled"] is False
    api.ok("POST", f"/jobs/{id}/resume")
    assert changes(apply(api, job("a", enabled=False))) == {"a": {"enabled": [True, False]}}


def test_what_a_workers_code_sets_is_kept_if_left_out_and_refused_if_different(api):
    api.declare(cron="0 2 * * *")
    assert apply(api, *api.get("/export")["jobs"])["unchanged"] == 1
    assert changes(apply(api, job("invoice", owner="ada"))) == {"invoice": {"owner": ["", "ada"]}}
    for rival in ({"cron": "0 3 * * *"}, {"every": 60}):
        message = api.refusal("POST", "/apply", [job("invoice", **rival)], 409)
        assert message.startswith("cron of invoice is set in its worker's code")


def test_a_parent_that_may_not_be_seen_keeps_its_name_to_itself(api):
    parent = api.job("takeover", app="secret")
    api.job("load", after=[parent])
    token = api.token(billing="editor")
    [exported] = api.get("/export", token=token)["jobs"]
    assert exported["after"] == [f"#{parent}"]
    assert apply(api, exported, token=token)["unchanged"] == 1
    api.refusal("POST", "/apply", [job("new", after=[f"#{parent}"])], token=token)
    api.refusal("POST", "/apply", [job("takeover", "secret")], 403, token=token)


def test_names_that_look_like_other_references_survive_a_round_trip(api):
    parents = [api.job("b", app="a"), api.job("a/b"), api.job("#1"), api.job("1")]
    api.job("child", after_any=parents)
    assert apply(api, *api.get("/export")["jobs"])["jobs"] == []
