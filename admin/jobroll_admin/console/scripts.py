"""The editor for script jobs, with their earlier versions."""

from difflib import unified_diff

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.forms import Edit, Inputs, posted_edit, same_text
from jobroll_admin.console.links import id_arg
from jobroll_admin.console.signin import administrators_only, current_principal
from jobroll_admin.errors import Conflict, Invalid, Refusal
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs import scripts
from jobroll_admin.services.jobs.queries import Job, get_job
from jobroll_admin.services.jobs.scripts import HANDLER, LANGUAGES, Script
from jobroll_admin.web import context

FIRST_DRAFT = Script("GLUE_SHELL", '#!/bin/bash\necho "params: $1, shard $2 of $3"\n')
# Comparing takes time that grows with the square of the length.
LINES_COMPARED = 3000

blueprint = Blueprint("scripts", __name__, url_prefix="/jobs")
blueprint.before_request(administrators_only)


@blueprint.route("/new-script", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    if request.method != "POST":
        return _new_form(FIRST_DRAFT)
    names = {field: request.form.get(field, "") for field in ("app", "name")}
    try:
        spec = parse_spec(names | {"handler": HANDLER})
        job_id = scripts.create_script_job(context(), current_principal(), spec, _typed())
    except (Invalid, Conflict) as error:
        return _new_form(_typed(), error), error.status
    flash(gettext("The script job is saved. Run it now, or edit it to give it a schedule."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.route("/<id:job_id>/script", methods=["GET", "POST"])
def edit(job_id: int) -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    job = get_job(ctx, who, job_id)
    current = scripts.get_script(ctx, who, job_id, job.script_id) if job.script_id else None
    stored = _inputs(current) if current else {"language": "", "source": ""}
    if request.method != "POST":
        version = id_arg("version")
        opened = scripts.get_script(ctx, who, job_id, version) if version else current
        change = Edit(stored, stored, _inputs(opened or FIRST_DRAFT))
        return _edit_form(job, change, version or job.script_id)
    change = posted_edit(stored)
    try:
        change.require_no_conflict()
        if change.merged != stored or request.form.get("remark"):
            scripts.save_script(ctx, who, job_id, _script(change), replaces=job.script_id or 0)
    except (Invalid, Conflict) as error:
        return _edit_form(job, change, None, error), error.status
    flash(gettext("Saved. Runs that start from now on use this version."))
    return redirect(url_for("scripts.edit", job_id=job_id), 303)


def _inputs(script: Script) -> Inputs:
    return {"language": script.language, "source": same_text(script.source)}


def _script(change: Edit) -> Script:
    return Script(
        change.merged["language"], change.merged["source"], request.form.get("remark", "")
    )


def _typed() -> Script:
    return Script(*(request.form.get(field, "") for field in Script._fields))


def _new_form(script: Script, error: Refusal | None = None) -> str:
    apps = [app.name for app in list_apps(context(), current_principal())]
    return render_template(
        "scripts/new.html", script=script, error=error, apps=apps, script_languages=LANGUAGES
    )


def _edit_form(job: Job, change: Edit, version: int | None, error: Refusal | None = None) -> str:
    """After a conflict, the comparison shows what saving again would undo."""
    old, new = change.stored["source"].splitlines(), change.merged["source"].splitlines()
    is_comparable = old and max(len(old), len(new)) <= LINES_COMPARED
    lines = list(unified_diff(old, new, lineterm=""))[2:] if is_comparable else []
    return render_template(
        "scripts/edit.html",
        job=job,
        edit=change,
        script=_script(change),
        opened=version,
        changes="\n".join(lines),
        error=error,
        versions=scripts.list_versions(context(), current_principal(), job.id),
        script_languages=LANGUAGES,
    )
