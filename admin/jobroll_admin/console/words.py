"""Schedules, reasons and executors, as a person would name them."""

import re
import unicodedata
from functools import lru_cache
from urllib.parse import urlsplit

from flask import g
from flask_babel import get_locale, get_translations, gettext

from jobroll_admin.console.times import duration, local
from jobroll_admin.model.reasons import Reason, load_reason
from jobroll_admin.model.records import Run
from jobroll_admin.model.spec import JobSpec
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.times import SECOND, to_millis
from jobroll_admin.web import context

DESCRIPTOR_LOCALES = {"en": "en_US", "zh_Hans": "zh_CN"}
DAILY = re.compile(r"(\d+ ){2,3}[*?] \* [*?]")


def schedule_words(spec: JobSpec) -> str:
    if spec.cron:
        return _cron_words(spec.cron, str(get_locale()))
    if spec.every:
        return str(gettext("Every %(period)s", period=duration(spec.every * SECOND)))
    if spec.at:
        return str(gettext("Once, at %(time)s", time=local(to_millis(spec.at))))
    return str(gettext("After its parents") if spec.parents else gettext("Only when triggered"))


@lru_cache(maxsize=1024)
def _cron_words(cron: str, language: str) -> str:
    from cron_descriptor import FormatError, Options, get_description

    fields = unicodedata.normalize("NFKC", cron).split()
    options = Options(
        locale_code=DESCRIPTOR_LOCALES[language],
        # "At 02:00" alone does not say that it is every day.
        verbose=bool(DAILY.fullmatch(" ".join(fields))),
        use_24hour_time_format=True,
        day_of_week_start_index_zero=len(fields) == 5,
        six_field_expression_has_seconds=True,
    )
    try:
        return str(get_description(" ".join(fields), options))
    except FormatError:
        # The library knows no aliases, and @daily explains itself.
        return cron


def word_reason(reason: Reason) -> str:
    """In the viewer's language and time zone."""
    return reason.word(get_translations().ugettext, local)


def message_of(run: Run) -> str:
    return word_reason(load_reason(run.reason)) if run.reason else run.message


def membership() -> Membership:
    """Read once for the whole page."""
    found: Membership = g.get("membership") or context().mirror.current()
    g.membership = found
    return found


def executor_name(run: Run) -> str:
    """Its own name while it is up and has one, and else its address."""
    member = membership().contact(*run.executor)
    return member.details.metadata.get("name") or urlsplit(member.address).netloc or member.address
