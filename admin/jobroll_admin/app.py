"""The Flask application: every edge, mounted over one set of services."""

import re
from io import BytesIO
from typing import IO
from wsgiref.types import WSGIEnvironment

from flask import Flask, Request
from flask.typing import ResponseReturnValue
from werkzeug.utils import cached_property

from jobroll_admin.api import metrics, v1, workers
from jobroll_admin.api.idle_pulls import take_idle_pull
from jobroll_admin.bodies import read_body
from jobroll_admin.connections import ConnectionLimit
from jobroll_admin.console.mount import init_console
from jobroll_admin.eureka import calls as eureka
from jobroll_admin.intake import Intake
from jobroll_admin.proxy import behind_proxy
from jobroll_admin.server import HttpReply, Server
from jobroll_admin.services.runs.log_reader import LogReader
from jobroll_admin.xxl.automation.mount import init_automation
from jobroll_admin.xxl.gateway import PREFIXES, Gateway
from jobroll_admin.xxl.live_logs import LiveLogs
from jobroll_executor.wire import BODY_LIMIT

# Under any prefix: the calls that keep executors and their runs alive, and the health check.
URGENT_PATH = re.compile(r"/(healthz|api/(registry(Remove)?|callback|jobroll/(report|pull)))/?$")


class LimitedRequest(Request):
    # Before Python 3.12, the one in functools would make all requests wait for the slowest.
    @cached_property
    def stream(self) -> IO[bytes]:
        return BytesIO(read_body(self.environ, self.max_content_length or BODY_LIMIT))


def create_server(intake: Intake) -> Server:
    app = create_app(intake)
    gateway: Gateway = app.extensions["jobroll.gateway"]
    pull_paths = {f"{prefix}/api/jobroll/pull" for prefix in gateway.prefixes}

    async def on_loop(environ: WSGIEnvironment, body: bytes) -> HttpReply | None:
        if environ["PATH_INFO"] in pull_paths:
            return take_idle_pull(intake, environ, body)
        return await gateway.take_heartbeat(environ, body)

    settings = intake.ctx.settings
    connections = ConnectionLimit(settings.bind[1])
    connections.start()
    return Server(
        app,
        on_loop=on_loop,
        urgent=URGENT_PATH,
        spool_dir=settings.data_dir,
        connections=connections,
    )


def create_app(intake: Intake) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.request_class = LimitedRequest
    app.extensions["jobroll"] = intake
    app.extensions["jobroll.logs"] = LogReader(intake.ctx, LiveLogs(intake.ctx).read)
    app.config["MAX_CONTENT_LENGTH"] = BODY_LIMIT

    @app.get("/healthz")
    def healthz() -> ResponseReturnValue:
        problem = intake.health.problem()
        return ({"error": {"message": problem}}, 503) if problem else {"status": "ok"}

    for prefix in PREFIXES:
        url_prefix = f"{prefix}{workers.blueprint.url_prefix}"
        app.register_blueprint(workers.blueprint, name=f"workers{prefix}", url_prefix=url_prefix)
    app.register_blueprint(v1.blueprint)
    app.register_blueprint(metrics.blueprint)
    app.register_blueprint(eureka.blueprint)
    init_automation(app)
    init_console(app)
    gateway = app.extensions["jobroll.gateway"] = Gateway(intake, app.wsgi_app)
    app.wsgi_app = behind_proxy(gateway, intake.ctx.settings)  # type: ignore[method-assign, assignment]
    return app
