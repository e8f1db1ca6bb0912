"""Schedules, reasons, refusals and executors, as a person would name them."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise
from urllib.parse import urlsplit

from flask import g
from flask_babel import get_locale, get_translations, gettext

from jobroll_admin.console.times import local, period
from jobroll_admin.console.vocabulary import field_choices, field_labels
from jobroll_admin.errors import Refusal
from jobroll_admin.model.cron import fields as cron_fields
from jobroll_admin.model.cron.parse import ALIASES
from jobroll_admin.model.reasons import Reason, load_reason
from jobroll_admin.model.records import Run
from jobroll_admin.model.spec import JobSpec
from jobroll_admin.phrases import Wording
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.services.alerts.problems import problem_phrase
from jobroll_admin.times import to_millis
from jobroll_admin.web import context

DESCRIPTOR_LOCALES = {"en": "en_US", "zh_Hans": "zh_CN"}
DAILY = re.compile(r"(\d+ ){2,3}[*?] \* [*?]")
TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\([A-Z])")
HTML_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)


def schedule_words(spec: JobSpec) -> str:
    if spec.cron:
        return _cron_words(spec.cron, str(get_locale()))
    if spec.every:
        return str(gettext("Every %(period)s", period=period(spec.every)))
    if spec.fixed_delay:
        return str(gettext("%(period)s after each fire ends", period=period(spec.fixed_delay)))
    if spec.task and not (spec.at or spec.parents):
        return str(gettext("When code calls it"))
    if spec.at:
        return str(gettext("Once, at %(time)s", time=local(to_millis(spec.at))))
    return str(gettext("After its parents") if spec.parents else gettext("Only when triggered"))


@lru_cache(maxsize=1024)
def _cron_words(cron: str, language: str) -> str:
    from cron_descriptor import FormatError, Options, get_description

    text = unicodedata.normalize("NFKC", cron).strip()
    written = ALIASES.get(text.lower(), text).upper().split()
    fields = _with_true_steps(written)
    # In Unix cron, a day field that starts with * narrows the other one, and a list adds to it.
    if len(fields) == 5 and "*" not in written[2::2] and any(f[0] == "*" for f in written[2::2]):
        return cron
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
        return cron


def _with_true_steps(written: list[str]) -> list[str]:
    """Spell a step out as a list, unless "every so many" is true of it.

    `*/57` is minutes 0 and 57, since it starts again each hour. Days and months are always spelt
    out, because nobody could tell from "every 2 days" which days those are.
    """
    quartz = len(written) > 5
    clock = [cron_fields.SECOND, cron_fields.MINUTE, cron_fields.HOUR]
    weekday = cron_fields.QUARTZ_WEEKDAY if quartz else cron_fields.UNIX_WEEKDAY
    kinds = [*clock[0 if quartz else 1 :], cron_fields.DAY, cron_fields.MONTH, weekday]

    def spell(field: cron_fields.Field, item: str) -> str:
        if "/" not in item:
            return item
        values = cron_fields.expand(field, item, quartz)
        gaps = {b - a for a, b in pairwise([*values, values[0] + (field.cycle or 0)])}
        is_even = gaps == {int(item.partition("/")[2])} or ("-" in item and len(values) > 6)
        return item if field in clock and is_even else ",".join(map(str, values))

    spelt = [
        ",".join(spell(field, item) for item in text.split(","))
        for field, text in zip(kinds, written, strict=False)
    ]
    return spelt + written[len(kinds) :]


def wording() -> Wording:
    """The viewer's language and time zone, and the console's names for fields."""
    return Wording(get_translations().ugettext, local, lambda name: field_labels().get(name, name))


def word_reason(reason: Reason) -> str:
    if policy := field_choices()["misfire"].get(reason.arguments.get("policy", "")):
        reason = Reason(reason.code, reason.arguments | {"policy": f"“{policy}”"})
    return reason.phrase.word(wording())


def word_refusal(refusal: Refusal) -> str:
    return refusal.phrase.word(wording())


def word_problem(problem: str) -> str:
    """Why an alert channel did not take a message."""
    return problem_phrase(problem).word(wording())


def message_of(run: Run) -> str:
    return readable(run, word_reason(load_reason(run.reason)) if run.reason else run.message)


def readable(run: Run, text: str) -> str:
    """A run's log or message, without the markup that was meant for a terminal or for XXL-JOB."""
    text = TERMINAL_CODE.sub("", text)
    return text if run.protocol.sends_logs else HTML_LINE_BREAK.sub("\n", text)


def membership() -> Membership:
    """Read once for the whole page."""
    found: Membership = g.get("membership") or context().mirror.current()
    g.membership = found
    return found


def executor_name(run: Run) -> str:
    """Its own name while it is up and has one, and else its address."""
    member = membership().contact(*run.executor)
    return member.details.metadata.get("name") or urlsplit(member.address).netloc or member.address
