import json

import pytest
from sqlalchemy import func, select, update

from jobroll_admin.access.audit import list_entries
from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Conflict, Invalid, NotFound
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.services.jobs.editor import create_jobs, delete_jobs, patch_job
from jobroll_admin.services.jobs.queries import list_jobs
from tests.support.world import APP


def spec(name="job", **fields):
    return parse_spec({"app": APP, "name": name, "handler": "work"} | fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"timeout": "5x"}, "timeout must be a valid integer.*got '5x'"),
        ({"timeout": -1}, "timeout must be greater than or equal to 0; got -1"),
        ({"timeout": True}, "timeout: must be a number"),
        ({"retires": 1}, "retires is not a known name. Did you mean retries?"),
        ({"handler": None}, "handler is required"),
        ({"name": " "}, "name must not be blank"),
        ({"route": "fastest"}, "route must be 'round', "),
        ({"cron": "* * * * *", "every": 5}, "at most one of cron, every, at and"),
        ({"cron": "61 * * * *"}, '^cron "61 [* ]+": minute must be'),
        ({"cron": " "}, "cron"),
        ({"at": "2030-01-01T00:00"}, "at must have timezone info"),
        ({"timezone": "Europe/Pariss"}, "timezone.*Europe/Paris"),
        ({"params": "a\0"}, "params must not contain NUL"),
        ({"params": "x" * 65_537}, "params must be at most 65,536"),
        ({"retry_delay": float("nan")}, "retry_delay"),
        ({"route": "broadcast", "shards": 2}, "shards cannot go with"),
    ],
)
def test_a_bad_field_is_named_with_its_cause(fields, message):
    with pytest.raises(Invalid, match=message):
        spec(**fields)


def test_values_as_people_type_them_give_the_same_job():
    typed = spec(
        " job ", route=" ROUND", timezone=" europe/paris ", cron=" 0 2 * * * ", timeout="5"
    )
    assert typed == spec(timezone="Europe/Paris", cron="0 2 * * *", timeout=5)


def test_a_list_is_created_whole_or_not_at_all(world):
    world.job("taken")
    with pytest.raises(Conflict, match="already has a job named taken"):
        create_jobs(world.ctx, SYSTEM, [spec("new"), spec("taken")])
    with pytest.raises(Invalid, match="no job absent"):
        create_jobs(world.ctx, SYSTEM, [spec("new"), spec("child", after=["absent"])])
    child, parent = create_jobs(world.ctx, SYSTEM, [spec("Taken", after=["new"]), spec("new")])
    assert world.get_job(child).spec.after == [parent]
    assert len(list_jobs(world.ctx, SYSTEM).items) == 3


def test_of_two_people_editing_the_same_version_one_is_told(world):
    job = world.job(cron="0 2 * * *")
    edited = patch_job(world.ctx, SYSTEM, job, {"every": 5}, version=1)
    with pytest.raises(Conflict, match="someone has changed this job"):
        patch_job(world.ctx, SYSTEM, job, {"timeout": 9}, version=1)
    assert (edited.version, edited.spec.cron, world.get_job(job)) == (2, None, edited)
    entry = list_entries(world.ctx.db, SYSTEM, job).items[0]
    assert entry.action.detail == {"cron": ["0 2 * * *", None], "every": [None, 5]}


def test_deleting_frees_the_name_but_not_a_parent_in_use(world):
    parent = world.job()
    child = world.job("child", after=[parent])
    with pytest.raises(Conflict, match="runs after"):
        delete_jobs(world.ctx, SYSTEM, [parent])
    delete_jobs(world.ctx, SYSTEM, [parent, child])
    with pytest.raises(NotFound):
        world.trigger(parent)
    assert world.job() > child


def test_a_cycle_is_refused(world):
    a = world.job("a")
    c = world.job("c", after_any=[world.job("b", after=[a])])
    for parent in (a, c):
        with pytest.raises(Invalid, match="cycle: "):
            patch_job(world.ctx, SYSTEM, a, {"after": [parent]})


def test_parents_that_could_never_meet_are_refused_now_and_after_a_later_edit(world):
    two, three = world.job("two", cron="0 2 * * *"), world.job("three", cron="0 3 * * *")
    hourly, manual = world.job("hourly", every=3600), world.job("manual")
    for other in (three, manual):
        with pytest.raises(Invalid, match="would never fire"):
            world.job("child", after=[two, other])
    world.job("child", after=[world.job("middle", after=[two]), hourly])
    with pytest.raises(Invalid, match="child would never fire"):
        patch_job(world.ctx, SYSTEM, two, {"cron": "30 2 * * *"})


def test_a_job_in_an_unseen_app_cannot_be_made_a_parent(world):
    secret = world.job(app="secret")
    editor = Principal("editor", grants={APP: "editor"})
    for parent in (secret, "secret/job"):
        with pytest.raises(Invalid, match="there is no job"):
            create_jobs(world.ctx, editor, [spec(after=[parent])])


def test_someone_with_several_apps_pages_through_their_jobs_newest_first(ctx):
    specs = [spec(f"job{n}", app="abc"[n % 3], enabled=n != 6) for n in range(9)]
    create_jobs(ctx, SYSTEM, specs)
    who = Principal("li", grants={"a": "viewer", "b": "viewer"})
    first = list_jobs(ctx, who, status="enabled", limit=3)
    rest = list_jobs(ctx, who, status="enabled", limit=3, cursor=first.next)
    assert [job.spec.name for job in first.items] == ["job7", "job4", "job3"]
    assert ([job.spec.name for job in rest.items], rest.next) == (["job1", "job0"], None)


def test_a_field_that_a_newer_node_stored_is_ignored_and_kept(world):
    job = world.job()
    newer = func.replace(jobs.c.spec, '{"', '{"new":[1],"')
    world.ctx.db.write(lambda conn: conn.execute(update(jobs).values(spec=newer)))
    world.join()
    assert world.patch(job, timeout=5).spec.timeout == 5
    assert world.run(world.start(job)).state == "running"
    with world.ctx.db.read() as conn:
        assert json.loads(conn.scalar(select(jobs.c.spec)))["new"] == [1]
