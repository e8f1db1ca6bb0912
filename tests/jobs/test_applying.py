"""A jobs file and an edit that race."""

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.services.jobs import files
from tests.support.world import APP, World


def test_an_edit_made_while_a_file_is_being_compared_does_not_survive_it(make_ctx, monkeypatch):
    world = World(make_ctx())
    job, edit_jobs = world.job(), files.edit_jobs

    def edit_first(*arguments, **options):
        world.patch(job, timeout=5)
        return edit_jobs(*arguments, **options)

    monkeypatch.setattr(files, "edit_jobs", edit_first)
    files.apply_jobs(world.ctx, SYSTEM, [{"app": APP, "name": "job", "handler": "work"}])
    assert world.get_job(job).spec.timeout == 0
