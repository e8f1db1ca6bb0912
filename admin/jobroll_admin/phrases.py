"""Sentences that are written in one place and put into the reader's language in another.

A service cannot know who will read its refusal. So it keeps the sentence apart from its arguments,
and the edge that shows it supplies a `Wording`. As a plain string it is in English and UTC, with
fields named as the API names them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jobroll_admin.times import time_text


class Wording(NamedTuple):
    translate: Callable[[str], str] = str
    show_time: Callable[[int], str] = time_text
    show_field: Callable[[str], str] = str


ENGLISH = Wording()


@dataclass(frozen=True)
class Phrase:
    """An argument may be another phrase. Otherwise its name says how it is shown.

    One that ends in `field` is a field's name, one that ends in `_at` is a time, and any whole
    number other than an `id` or a `year` gets separators.
    """

    sentence: str
    arguments: Mapping[str, Any]

    def __str__(self) -> str:
        return self.word(ENGLISH)

    def word(self, wording: Wording) -> str:
        def show(name: str, value: Any) -> str:
            if isinstance(value, Phrase):
                return value.word(wording)
            if name.endswith("field"):
                return wording.show_field(value)
            if name.endswith("_at"):
                return wording.show_time(value)
            is_amount = isinstance(value, int) and name not in ("id", "year")
            return f"{value:,}" if is_amount else str(value)

        shown = {name: show(name, value) for name, value in self.arguments.items()}
        return wording.translate(self.sentence) % shown

    @property
    def field(self) -> str | None:
        """The field that it is about, so that a form can point to it."""
        inner = (each.field for each in self.arguments.values() if isinstance(each, Phrase))
        return self.arguments.get("field") or next(filter(None, inner), None)


def _(sentence: str, **arguments: Any) -> Phrase:
    """Named as gettext's function is, so that the same tools find the sentences to translate."""
    return Phrase(sentence, arguments)


def verbatim(text: str) -> Phrase:
    return Phrase("%(text)s", {"text": text})


def joined(phrases: Iterable[Phrase]) -> Phrase:
    parts = {f"part{number}": phrase for number, phrase in enumerate(phrases)}
    return Phrase(" ".join(f"%({name})s" for name in parts), parts)
