"""The running admins."""

from flask import Blueprint, render_template
from flask_babel import gettext

from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.words import wording
from jobroll_admin.services.nodes import STOPPED, list_nodes, node_id
from jobroll_admin.web import context

blueprint = Blueprint("nodes", __name__)


@blueprint.get("/nodes")
def index() -> str:
    ctx = context()
    return render_template(
        "access/nodes.html",
        nodes=list_nodes(ctx, current_principal()),
        word_problem=_word_problem,
        here=node_id(ctx.settings),
        is_sqlite=ctx.db.url.get_backend_name() == "sqlite",
    )


def _word_problem(problem: str) -> str:
    """What a node says of itself is quoted, since that is the text to look for in its log."""
    if problem == str(STOPPED):
        return STOPPED.word(wording())
    return str(gettext("Some of its work is failing or stuck: “%(text)s”", text=problem))
