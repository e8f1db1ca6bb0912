"""The running admins."""

from flask import Blueprint, render_template

from jobroll_admin.console.signin import current_principal
from jobroll_admin.services.nodes import list_nodes, node_id
from jobroll_admin.web import context

blueprint = Blueprint("nodes", __name__)


@blueprint.get("/nodes")
def index() -> str:
    ctx = context()
    return render_template(
        "access/nodes.html",
        nodes=list_nodes(ctx, current_principal()),
        here=node_id(ctx.settings),
        is_sqlite=ctx.db.url.get_backend_name() == "sqlite",
    )
