"""What Prometheus scrapes."""

from flask import Blueprint, Response

from jobroll_admin.api.routing import api_user
from jobroll_admin.api.v1 import refuse
from jobroll_admin.errors import Refusal, Unavailable
from jobroll_admin.web import context

blueprint = Blueprint("metrics", __name__)
blueprint.register_error_handler(Refusal, refuse)
blueprint.register_error_handler(Unavailable, refuse)


@blueprint.get("/metrics")
def scrape() -> Response:
    who = api_user()
    # Many admins are never scraped, and need not load these.
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

    from jobroll_admin.services.metrics import Scrape

    return Response(generate_latest(Scrape(context(), who)), content_type=CONTENT_TYPE_PLAIN_0_0_4)
