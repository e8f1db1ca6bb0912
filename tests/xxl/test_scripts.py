"""Script jobs, and their editor in the console."""

import json

import pytest

from harness.admin import PASSWORD
from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.app import create_app
from jobroll_admin.errors import Forbidden, Invalid
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts.users import create_user
from jobroll_admin.services.jobs.editor import delete_jobs
from jobroll_admin.services.jobs.files import apply_jobs, export_jobs
from jobroll_admin.services.jobs.scripts import (
    SOURCE_LIMIT,
    Script,
    clean_script,
    get_script,
    list_versions,
    save_script,
)
from tests.access.visitors import sign_in


def test_each_run_gets_the_newest_version_under_a_time_of_its_own(world):
    world.join()
    job = world.job(overlap="allow")
    for source in ("one", "two"):
        save_script(world.ctx, SYSTEM, job, Script("GLUE_SHELL", source))
        world.start(job)
    first, second = (request.assignment().script for request in world.sender.requests)
    assert (first.source, second.source) == ("one", "two")
    assert first.updated_at < second.updated_at
    with pytest.raises(Forbidden):
        save_script(world.ctx, Principal("li", everywhere="editor"), job, Script("GLUE_SHELL", "x"))


def test_a_script_saved_on_windows_is_the_same_script():
    assert clean_script("GLUE_SHELL", "\ufeffa\r\nb\r\n").source == "a\nb\n"


@pytest.mark.parametrize(
    ("language", "source", "words"),
    [
        ("BEAN", "x", "language must be one of"),
        ("GLUE_SHELL", " \n", "blank"),
        ("GLUE_SHELL", "\0", "NUL"),
        pytest.param("GLUE_SHELL", "账" * (SOURCE_LIMIT // 2), "at most", id="long"),
    ],
)
def test_a_bad_script_is_refused(language, source, words):
    with pytest.raises(Invalid, match=words):
        clean_script(language, source)


def test_the_editor_keeps_versions_and_never_loses_what_was_typed(make_ctx):
    ctx = make_ctx()
    app = create_app(Intake(ctx))
    browser = sign_in(app.test_client())
    form = {"app": "billing", "name": "tidy", "language": "GLUE_SHELL", "source": "</textarea>1"}
    assert "&lt;/textarea&gt;1" in browser.post("/jobs/new-script", data=form | {"name": ""}).text
    job_page = browser.post("/jobs/new-script", data=form).location
    job, editor = int(job_page.rpartition("/")[2]), f"{job_page}/script"
    [first] = list_versions(ctx, SYSTEM, job)

    shown = json.dumps({name: form[name] for name in ("language", "source")})
    edit = form | {"shown": shown, "remark": "faster"}
    assert browser.post(editor, data=edit | {"source": "mine"}).status_code == 303
    late = browser.post(editor, data=edit | {"source": "theirs"})
    assert late.status_code == 409
    assert "-mine\n+theirs" in late.text
    sources = [get_script(ctx, SYSTEM, job, v.id).source for v in list_versions(ctx, SYSTEM, job)]
    assert sources == ["mine", "</textarea>1"]
    assert "earlier version" in browser.get(f"{editor}?version={first.id}").text

    create_user(ctx, SYSTEM, "li", PASSWORD, {"billing": "editor"})
    member = sign_in(app.test_client(), "li")
    for path in (editor, "/jobs/new-script"):
        assert member.get(path).status_code == member.post(path, data=form).status_code == 403


def test_scripts_go_through_a_file_only_in_an_administrators_hands(world):
    ctx, editor = world.ctx, Principal("li", everywhere="editor")
    job = world.job("tidy")
    save_script(ctx, SYSTEM, job, Script("GLUE_SHELL", "echo one\n"))
    [whole], [bare] = export_jobs(ctx, SYSTEM), export_jobs(ctx, editor)
    assert whole["script"] == {"language": "GLUE_SHELL", "source": "echo one\n"}
    assert bare["script"] == {"language": "GLUE_SHELL"}
    assert apply_jobs(ctx, SYSTEM, [whole]).jobs == apply_jobs(ctx, editor, [bare]).jobs == []
    with pytest.raises(Forbidden, match="source of billing/tidy"):
        apply_jobs(ctx, editor, [whole])

    delete_jobs(ctx, SYSTEM, [job])
    with pytest.raises(Invalid, match="no source for billing/tidy"):
        apply_jobs(ctx, SYSTEM, [bare])
    assert export_jobs(ctx, SYSTEM) == []
    edited = whole | {"script": {"language": "GLUE_PYTHON", "source": "print(2)"}}
    for entry, action in [(whole, "create"), (edited, "update")]:
        [change] = apply_jobs(ctx, SYSTEM, [entry]).jobs
        assert (change.action, "script" in change.changes) == (action, True)
        assert export_jobs(ctx, SYSTEM) == [entry]
