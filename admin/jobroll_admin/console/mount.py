"""Puts the console into the Flask application."""

from flask import Flask

from jobroll_admin.console import (
    account,
    apps,
    assets,
    audit,
    backlog,
    channels,
    differences,
    executors,
    failures,
    fires,
    home,
    job_form,
    jobs,
    links,
    nodes,
    oidc,
    pipelines,
    pools,
    runs,
    scripts,
    tasks,
    times,
    tokens,
    users,
    vocabulary,
    words,
)
from jobroll_admin.console.error_pages import init_error_pages
from jobroll_admin.console.language import SourceBabel, viewer_language
from jobroll_admin.console.signin import init_sign_in
from jobroll_admin.services.runs.queries import last_due_time
from jobroll_admin.translations import LANGUAGES

PAGES = [
    home.blueprint,
    jobs.blueprint,
    job_form.blueprint,
    fires.blueprint,
    scripts.blueprint,
    tasks.blueprint,
    pools.blueprint,
    pipelines.blueprint,
    runs.blueprint,
    failures.blueprint,
    backlog.blueprint,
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
    init_error_pages(app)
    init_sign_in(app)
    app.url_map.converters["id"] = links.IdConverter
    for blueprint in (assets.blueprint, *PAGES):
        app.register_blueprint(blueprint)

    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.policies["ext.i18n.trimmed"] = True
    app.jinja_env.filters.update(
        duration=times.duration,
        for_input=times.for_input,
        in_zone=times.in_zone,
        instant=times.instant,
        local=times.local,
        period=times.period,
        relative=times.relative,
    )
    app.jinja_env.globals.update(
        LANGUAGES=LANGUAGES,
        conflicts_of=differences.conflicts_of,
        field_choices=vocabulary.field_choices,
        field_labels=vocabulary.field_labels,
        last_due_time=last_due_time,
        readable=words.readable,
        executor_name=words.executor_name,
        is_poll=links.is_poll,
        language=viewer_language,
        may_create=job_form.may_create,
        membership=words.membership,
        message_of=words.message_of,
        word_reason=words.word_reason,
        now=times.now,
        schedule_words=words.schedule_words,
        state_names=vocabulary.state_names,
        url_with=links.url_with,
        word_problem=words.word_problem,
        word_refusal=words.word_refusal,
        zone=times.zone,
        zone_label=times.zone_label,
    )
