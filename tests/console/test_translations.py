import re
from collections import defaultdict

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from jobroll_admin.translations import CATALOGUES, LANGUAGES

PACKAGE = CATALOGUES.parent
SOURCES = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]
OPTIONS = {"**.html": {"trimmed": "true", "silent": "false"}}
KEYWORDS = {"_": None, "gettext": None, "lazy_gettext": None, "ngettext": (1, 2)}

pytestmark = pytest.mark.parametrize("language", sorted(LANGUAGES.keys() - {"en"}))


def first(text):
    return text if isinstance(text, str) else text[0]


@pytest.fixture(scope="module")
def used():
    found = extract_from_dir(PACKAGE, SOURCES, OPTIONS, KEYWORDS)
    return {first(message): file for file, _, message, *_ in found}


def entries(language):
    for path in sorted((CATALOGUES / language).glob("*.po")):
        with path.open("rb") as file:
            catalogue = read_po(file, locale=language, abort_invalid=True)
        yield from (entry for entry in catalogue if entry.id)


def test_every_message_is_translated(language, used):
    translated = {first(e.id) for e in entries(language) if first(e.string) and not e.fuzzy}
    missing = [f"{file}: {text}" for text, file in used.items() if text not in translated]
    assert not missing, "\n".join(missing)


def test_every_translation_is_in_use(language, used):
    assert {first(entry.id) for entry in entries(language)} - used.keys() == set()


def test_translations_keep_their_placeholders(language):
    for entry in entries(language):
        source = entry.id if isinstance(entry.id, str) else entry.id[-1]
        names = [set(re.findall(r"%\(\w+\)[sd]", text)) for text in (source, first(entry.string))]
        assert names[0] == names[1], source


def test_catalogues_agree_on_the_messages_they_share(language):
    readings = defaultdict(set)
    for entry in entries(language):
        readings[first(entry.id)].add(first(entry.string))
    assert {text: each for text, each in readings.items() if len(each) > 1} == {}
