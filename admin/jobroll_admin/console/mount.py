"""Puts the console into the Flask application."""

from flask import Blueprint, Flask

from jobroll_admin.console import (
    account,
    apps,
    audit,
    channels,
    executors,
    fires,
    home,
    job_form,
    jobs,
    links,
    nodes,
    oidc,
    runs,
    scripts,
    times,
    tokens,
    users,
    words,
)
from jobroll_admin.console.failures import init_failures
from jobroll_admin.console.language import SourceBabel, viewer_language
from jobroll_admin.console.signin import init_sign_in
from jobroll_admin.translations import LANGUAGES

PAGES = [
    home.blueprint,
    jobs.blueprint,
    job_form.blueprint,
    fires.blueprint,
    scripts.blueprint,
    runs.blueprint,
    executors.blueprint,
    channels.blueprint,
    account.blueprint,
    apps.blueprint,
    audit.blueprint,
    nodes.blueprint,
    oidc.blueprint,
    tokens.blueprint,
    users.blueprint,
]


def init_console(app: Flask) -> None:
    SourceBabel(app, locale_selector=viewer_language)
    init_failures(app)
    init_sign_in(app)
    app.url_map.converters["id"] = links.IdConverter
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
        executor_name=words.executor_name,
        is_poll=links.is_poll,
        language=viewer_language,
        may_create=job_form.may_create,
        membership=words.membership,
        message_of=words.message_of,
        word_reason=words.word_reason,
        now=times.now,
        schedule_words=words.schedule_words,
        url_with=links.url_with,
        zone=times.zone,
    )
