"""The Flask application: every edge, mounted over one set of services."""

from flask import Flask
from flask.typing import ResponseReturnValue

from jobroll_admin.api import metrics, v1, workers
from jobroll_admin.console.mount import init_console
from jobroll_admin.intake import Intake
from jobroll_admin.proxy import behind_proxy
from jobroll_admin.services.runs.log_reader import LogReader
from jobroll_admin.xxl.automation.mount import init_automation
from jobroll_admin.xxl.gateway import PREFIXES, Gateway
from jobroll_admin.xxl.live_logs import LiveLogs
from jobroll_executor.wire import BODY_LIMIT


def create_app(intake: Intake) -> Flask:
    app = Flask(__name__, static_folder=None)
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
    init_automation(app)
    init_console(app)
    app.wsgi_app = Gateway(intake, app.wsgi_app)  # type: ignore[method-assign]
    app.wsgi_app = behind_proxy(app.wsgi_app, intake.ctx.settings)  # type: ignore[method-assign, assignment]
    return app
