"""Puts these calls into the Flask application."""

from flask import Flask

# Each module adds its calls to the blueprint as it is imported.
from jobroll_admin.xxl.automation import groups, jobs, login, openapi, runs  # noqa: F401
from jobroll_admin.xxl.automation.calls import blueprint
from jobroll_admin.xxl.gateway import PREFIXES


def init_automation(app: Flask) -> None:
    for prefix in PREFIXES:
        app.register_blueprint(blueprint, name=f"xxl{prefix}", url_prefix=prefix)
