"""Who changed what."""

from flask import Blueprint, render_template

from jobroll_admin.access.audit import list_entries
from jobroll_admin.console.links import id_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.web import context

PAGE = 50

blueprint = Blueprint("audit", __name__)


@blueprint.get("/audit")
def index() -> str:
    page = list_entries(context().db, current_principal(), cursor=id_arg(), limit=PAGE)
    return render_template("access/audit.html", page=page)
