"""The viewer's language and time zone."""

from functools import cached_property
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from babel.support import Translations
from flask import request
from flask_babel import Babel, Domain, get_locale

from jobroll_admin.errors import Invalid
from jobroll_admin.model.zones import find_zone
from jobroll_admin.translations import LANGUAGES, find_language, translations


def viewer_language() -> str:
    chosen = request.cookies.get("jobroll_language", "")
    if chosen in LANGUAGES:
        return chosen
    return next(filter(None, map(find_language, request.accept_languages.values())), "en")


def viewer_zone() -> ZoneInfo:
    """The page's script keeps the browser's zone in a cookie."""
    try:
        return find_zone(unquote(request.cookies.get("jobroll_zone", "UTC")))
    except Invalid:
        return find_zone("UTC")


class SourceDomain(Domain):  # type: ignore[misc]
    def get_translations(self) -> Translations:
        return translations(str(get_locale()))


class SourceBabel(Babel):  # type: ignore[misc]
    """Flask-Babel with no compile step."""

    @cached_property
    def domain_instance(self) -> SourceDomain:
        return SourceDomain()
