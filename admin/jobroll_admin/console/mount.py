"""Puts the console into the Flask application."""

from flask import Blueprint, Flask

from jobroll_admin.console import home, links, times
from jobroll_admin.console.failures import init_failures
from jobroll_admin.console.language import LANGUAGES, SourceBabel, viewer_language
from jobroll_admin.console.signin import init_sign_in

PAGES = [
    home.blueprint,
]


def init_console(app: Flask) -> None:
    SourceBabel(app, locale_selector=viewer_language)
    init_failures(app)
    init_sign_in(app)
    assets = Blueprint("console", __name__, template_folder="templates", static_folder="static")
    for blueprint in (assets, *PAGES):
        app.register_blueprint(blueprint)

    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.policies["ext.i18n.trimmed"] = True
    app.jinja_env.filters.update(
        local=times.local, relative=times.relative, duration=times.duration
    )
    app.jinja_env.globals.update(
        LANGUAGES=LANGUAGES,
        language=viewer_language,
        now=times.now,
        url_with=links.url_with,
        zone=times.zone,
    )
    app.config["ENDPOINTS"] = app.view_functions
