"""The viewer's language and time zone, and translations read straight from their sources."""

from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.support import Translations
from flask import request
from flask_babel import Babel, Domain, get_locale

from jobroll_admin.errors import Invalid
from jobroll_admin.model.zones import find_zone

LANGUAGES = {"en": "English", "zh_Hans": "简体中文"}
CATALOGUES = Path(__file__).with_name("locale")


def viewer_language() -> str:
    chosen = request.cookies.get("jobroll_language", "")
    if chosen in LANGUAGES:
        return chosen
    by_prefix = {name.partition("_")[0]: name for name in LANGUAGES}
    wanted = (tag[:2].lower() for tag in request.accept_languages.values())
    return next((by_prefix[prefix] for prefix in wanted if prefix in by_prefix), "en")


def viewer_zone() -> ZoneInfo:
    """The page's script keeps the browser's zone in a cookie."""
    try:
        return find_zone(unquote(request.cookies.get("jobroll_zone", "UTC")))
    except Invalid:
        return find_zone("UTC")


@cache
def translations(language: str) -> Translations:
    merged = Translations()
    for source in sorted((CATALOGUES / language).glob("*.po")):
        compiled = BytesIO()
        with source.open("rb") as file:
            write_mo(compiled, read_po(file, locale=language))
        compiled.seek(0)
        catalogue = Translations(compiled)
        merged.merge(catalogue)
        merged.plural = catalogue.plural
    return merged


class SourceDomain(Domain):  # type: ignore[misc]
    def get_translations(self) -> Translations:
        return translations(str(get_locale()))


class SourceBabel(Babel):  # type: ignore[misc]
    """Flask-Babel with no compile step, so that a checkout and a wheel cannot differ."""

    @cached_property
    def domain_instance(self) -> SourceDomain:
        return SourceDomain()
