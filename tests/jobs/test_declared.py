"""What is in the live workers' code is what fires."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.registry import declarations
from jobroll_admin.errors import Conflict, Invalid, Unavailable
from jobroll_admin.services.jobs.declared import CodeFollower, declare_jobs
from jobroll_admin.services.jobs.editor import adopt_jobs, delete_jobs, patch_job, set_enabled
from jobroll_admin.services.jobs.files import apply_jobs
from jobroll_admin.services.jobs.queries import list_jobs
from jobroll_executor.wire import Declaration
from tests.support.world import APP

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])


class Deploys:
    """Starts and stops workers by number. Each keyword is a job, with the fields it declares."""

    def __init__(self, world):
        self.world, self.follower = world, CodeFollower(world.ctx)

    def start(self, number, program="shop", age=0, handlers=("work",), **jobs):
        boot = f"boot-{number}"
        self.world.time += 1
        self.world.join(number, boot=boot, handlers=handlers, jobs=tuple(sorted(jobs)))
        entries = [{"name": name, "handler": "work"} | fields for name, fields in jobs.items()]
        # A 0.1.0 worker sends neither its boot nor its program.
        declare_jobs(self.world.ctx, Declaration(APP, entries, age, program and boot, program))
        self.follower.run_once()

    def stop(self, number):
        self.world.leave(number, boot=f"boot-{number}")
        self.follower.run_once()

    @property
    def jobs(self):
        return {job.spec.name: job for job in list_jobs(self.world.ctx, SYSTEM).items}

    def fired_in(self, seconds):
        """The ids of the jobs whose runs start, if every run succeeds at once."""
        fired = []
        for _ in range(seconds):
            runs = self.world.step(1)
            self.world.finish(*runs)
            fired += [run.job_id for run in runs]
        return fired


@pytest.fixture
def deploys(world):
    return Deploys(world)


def test_many_workers_starting_together_make_one_job(deploys):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: deploys.start(number, job={"every": 5}), range(8)))
    assert [job.version for job in deploys.jobs.values()] == [1]


@on_sqlite
def test_code_owns_the_fields_it_names_and_people_the_rest(deploys, ctx):
    deploys.start(1, job={"cron": "0 2 * * *", "retries": 2})
    job = deploys.jobs["job"].id
    patch_job(ctx, SYSTEM, job, {"owner": "payments"})
    set_enabled(ctx, SYSTEM, [job], False)
    with pytest.raises(Conflict, match="cron of job is set in its worker's code"):
        patch_job(ctx, SYSTEM, job, {"every": 5})
    deploys.start(2, job={"every": 60, "enabled": True})
    now = deploys.jobs["job"].spec
    assert (now.cron, now.every, now.retries) == (None, 60, 0)
    assert (now.owner, now.enabled) == ("payments", False)


@pytest.mark.parametrize("program", ["shop", ""], ids=["current", "0.1.0"])
def test_the_youngest_live_workers_code_holds(deploys, program):
    deploys.start(1, program, job={"every": 5})
    deploys.start(2, program, age=600, job={"every": 7})
    assert deploys.jobs["job"].spec.every == 5
    deploys.start(3, program, job={"every": 60, "retries": 1}, removed={"every": 1})
    assert deploys.jobs["job"].spec.every == 60
    deploys.stop(3)
    assert (deploys.jobs["job"].spec.every, deploys.jobs["job"].spec.retries) == (5, 0)
    assert deploys.jobs["removed"].left_code


def test_a_job_stops_when_it_leaves_the_code_and_its_work_waits_for_its_return(deploys, world):
    deploys.start(1, job={"every": 1, "overlap": "allow"})
    job = deploys.jobs["job"].id
    deploys.start(2, handlers=("other",))
    assert deploys.fired_in(2) == [job, job]
    deploys.stop(1)
    [accepted] = world.trigger(job)
    assert (deploys.jobs["job"].left_code, deploys.jobs["job"].next_at) == (True, None)
    assert world.step(3600) == []
    deploys.start(3, job={"every": 1, "overlap": "allow"})
    assert [run.id for run in world.step()] == [accepted]
    assert deploys.fired_in(2) == [job, job]
    assert "missed" not in world.states(job)


@on_sqlite
def test_workers_being_away_or_of_another_program_stop_nothing(deploys):
    deploys.start(1, job={"every": 1})
    deploys.stop(1)
    deploys.start(2, "mailer", mail={"every": 60})
    assert not deploys.jobs["job"].left_code
    assert deploys.jobs["job"].next_at


@on_sqlite
def test_modules_of_one_name_are_one_program_only_if_they_share_a_job_or_a_place(deploys):
    def left_code():
        return {name for name, job in deploys.jobs.items() if job.left_code}

    deploys.start(1, "main@shop", sell={"every": 1}, stock={"every": 1})
    deploys.stop(1)
    deploys.start(2, "main@mailer", handlers=("send",), mail={"every": 1, "handler": "send"})
    assert left_code() == set()
    deploys.stop(2)
    deploys.start(3, "main@shop2", sell={"every": 1})
    assert left_code() == {"stock"}
    deploys.stop(3)
    deploys.start(4, "main@shop3")
    assert left_code() == {"stock", "sell"}
    deploys.start(5, "main@mailer", handlers=())
    assert left_code() == {"stock", "sell", "mail"}


@on_sqlite
def test_a_worker_whose_jobs_are_refused_stops_nothing(deploys):
    deploys.start(1, job={"every": 1}, other={"every": 1})
    deploys.stop(1)
    with pytest.raises(Invalid, match="Job 'job': cron"):
        deploys.start(2, job={"cron": "never"})
    deploys.follower.run_once()
    assert [job.left_code for job in deploys.jobs.values()] == [False, False]


@on_sqlite
def test_a_job_that_left_the_code_stays_stopped_through_edits_and_its_parents(deploys, world, ctx):
    deploys.start(1, parent={"every": 1}, child={"after": ["parent"]}, gone={"every": 1})
    deploys.stop(1)
    deploys.start(2, parent={"every": 1})
    parent, child, gone = (deploys.jobs[name].id for name in ("parent", "child", "gone"))
    set_enabled(ctx, SYSTEM, [gone], False)
    set_enabled(ctx, SYSTEM, [gone], True)
    patch_job(ctx, SYSTEM, gone, {"owner": "payments"})
    assert deploys.fired_in(2) == [parent, parent]
    assert ["child_left_code" in run.reason for run in world.runs(child)] == [True] * 2


@on_sqlite
def test_people_keep_a_job_by_adopting_it_or_giving_it_a_schedule(deploys, ctx):
    deploys.start(1, a={"every": 1}, b={"every": 5})
    a, b = deploys.jobs["a"].id, deploys.jobs["b"].id
    with pytest.raises(Conflict, match="has not left the code"):
        adopt_jobs(ctx, SYSTEM, [a])
    deploys.stop(1)
    deploys.start(2)
    same = {"app": APP, "name": "a", "handler": "work", "every": 1}
    assert apply_jobs(ctx, SYSTEM, [same]).left_code == [f"{APP}/a"]
    adopt_jobs(ctx, SYSTEM, [a])
    patch_job(ctx, SYSTEM, b, {"every": 1})
    deploys.start(3)
    assert sorted(deploys.fired_in(1)) == [a, b]


def test_a_renamed_job_is_one_job_through_a_deploy_and_a_rollback(deploys):
    old = {"old": {"every": 1}, "child": {"after": ["old"]}}
    new = {"new": {"every": 1, "renamed_from": ["old"]}, "next": {"after": ["new"]}}
    deploys.start(1, **old)
    job = deploys.jobs["old"].id

    def names():
        assert deploys.fired_in(1).count(job) == 1
        assert {each.spec.after[0] for each in deploys.jobs.values() if each.spec.after} == {job}
        return [name for name, each in deploys.jobs.items() if each.spec.every]

    deploys.start(2, **new)
    assert names() == ["new"]
    deploys.start(3, **old)
    assert names() == ["old"]
    deploys.stop(3)
    assert names() == ["new"]
    deploys.stop(2)
    assert names() == ["old"]
    assert deploys.jobs["next"].left_code


@on_sqlite
def test_if_both_names_exist_only_the_new_one_fires(deploys):
    deploys.start(1, old={"every": 1})
    deploys.start(2, new={"every": 1})
    deploys.start(3, new={"every": 1, "renamed_from": ["old"]})
    assert deploys.fired_in(1) == [deploys.jobs["new"].id]


@on_sqlite
@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ({"a": {}, "b": {"renamed_from": ["a"]}}, "also uses for the job 'a'"),
        ({"b": {"renamed_from": ["a"]}, "c": {"renamed_from": ["a"]}}, "for the job 'b'"),
        ({"b": {"renamed_from": [7]}}, "renamed_from must be a name"),
    ],
)
def test_a_former_name_belongs_to_one_job(deploys, jobs, message):
    with pytest.raises(Invalid, match=message):
        deploys.start(1, **jobs)


@on_sqlite
def test_code_is_told_that_it_cannot_follow_a_job_of_another_app(deploys):
    deploys.world.job("export", app="sales")
    with pytest.raises(Invalid, match=r"no job sales/export .* only jobs of its own app"):
        deploys.start(1, report={"after": ["sales/export"]})


@on_sqlite
def test_a_deleted_job_stays_deleted_and_a_refused_one_holds_up_no_other(deploys, world, caplog):
    parent = world.job("parent")
    deploys.start(1, child={"after": ["parent"]}, job={"every": 5}, deleted={})
    deploys.start(2, child={"every": 9}, job={"every": 9})
    delete_jobs(world.ctx, SYSTEM, [parent, deploys.jobs["deleted"].id])
    deploys.stop(2)
    assert {name: job.spec.every for name, job in deploys.jobs.items()} == {"child": 9, "job": 5}
    assert "child cannot be made as its code says" in caplog.text


def test_a_declaration_is_kept_only_while_its_worker_may_return(deploys, world):
    deploys.start(1, job={})
    deploys.start(2, job={})
    deploys.stop(1)
    with pytest.raises(Unavailable, match="must register"):
        declare_jobs(world.ctx, Declaration(APP, [], 0, "boot-1", "shop"))
    world.prune()
    with world.ctx.db.read() as conn:
        assert conn.scalars(select(declarations.c.boot)).all() == ["boot-2"]
