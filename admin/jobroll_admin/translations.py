"""Translations, read straight from their sources so that a checkout and a wheel cannot differ."""

from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from babel.support import Translations

LANGUAGES = {"en": "English", "zh_Hans": "简体中文"}
CATALOGUES = Path(__file__).with_name("locale")


def find_language(tag: str) -> str | None:
    """The language for a tag such as `zh-CN`, in any letter case."""
    wanted = tag.replace("-", "_").partition("_")[0].lower()
    return next((name for name in LANGUAGES if name.partition("_")[0] == wanted), None)


@cache
def translations(language: str) -> "Translations":
    # An engine that alerts in English never needs Babel.
    from babel.messages.mofile import write_mo
    from babel.messages.pofile import read_po
    from babel.support import Translations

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
