"""Who changed what."""

from flask import Blueprint, render_template

from jobroll_admin.access.audit import list_entries
from jobroll_admin.console.differences import differences_by_entry
from jobroll_admin.console.links import id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.web import context

PAGE = 50

blueprint = Blueprint("audit", __name__)


@blueprint.get("/audit")
def index() -> str:
    search, kind = text_arg("q"), text_arg("action")
    page = list_entries(
        context().db, current_principal(), cursor=id_arg(), limit=PAGE, search=search, kind=kind
    )
    return render_template(
        "access/audit.html", page=page, differences=differences_by_entry(page.items)
    )
