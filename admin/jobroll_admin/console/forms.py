"""How every edit form is saved: only what this person changed, and never over someone else's.

A form carries, in a hidden input, the values that it first showed. Comparing them with what was
typed gives this person's changes, and comparing them with what is now stored gives everyone else's.
`static/forms.js` is the other half, which keeps what was typed through Back, reload and sign-in.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from flask import request
from msgspec import DecodeError, json
from pydantic import BaseModel, ValidationError

from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.phrases import _
from jobroll_admin.validation import explain

Model = TypeVar("Model", bound=BaseModel)
Inputs = dict[str, str]
"""The text of each input, by name. One that is absent counts as blank."""


@dataclass(frozen=True)
class Edit:
    stored: Inputs
    shown: Inputs
    typed: Inputs
    together: Collection[str] = ()
    """Inputs that make up one value, so that a change to any of them is a change to all."""

    @staticmethod
    def untouched(stored: Inputs) -> "Edit":
        return Edit(stored, stored, stored)

    @property
    def mine(self) -> Inputs:
        return self._changes_in(self.typed)

    @property
    def merged(self) -> Inputs:
        """What saving gives, and what the form shows if it comes back."""
        return self.stored | self.mine

    @property
    def conflicts(self) -> list[str]:
        """The inputs that both sides changed, to different values."""
        mine, theirs = self.mine, self._changes_in(self.stored)
        return [name for name in mine if theirs.get(name, mine[name]) != mine[name]]

    def require_no_conflict(self) -> None:
        if self.conflicts:
            raise Conflict(
                _(
                    "Someone else changed the same thing while you were editing, so nothing has "
                    "been saved. Save again to replace their change with yours."
                )
            )

    def _changes_in(self, inputs: Inputs) -> Inputs:
        names = [n for n in inputs | self.shown if inputs.get(n, "") != self.shown.get(n, "")]
        if any(name in self.together for name in names):
            names += self.together
        return {name: inputs.get(name, "") for name in names}


def shown_inputs(stored: Inputs) -> Inputs:
    """What the posted form first showed."""
    if "shown" not in request.form:
        return stored
    try:
        return json.decode(request.form["shown"], type=Inputs)
    except DecodeError:
        raise Invalid(_("This form is damaged. Open it again.")) from None


def posted_edit(stored: Inputs) -> Edit:
    """For a form whose inputs are named as the keys of `stored` are."""
    shown = shown_inputs(stored)
    sent = {name: same_text(request.form[name]) for name in stored if name in request.form}
    return Edit(stored, shown, shown | sent)


def read_inputs(model: type[Model], sent: Mapping[str, str]) -> Model:
    """The inputs that the model names. A blank one takes its default."""
    typed = {name: text for name in model.model_fields if (text := sent.get(name, "").strip())}
    try:
        return model.model_validate(typed)
    except ValidationError as error:
        raise Invalid(explain(error)) from None


def same_text(text: str) -> str:
    """Browsers send every line break as CRLF."""
    return re.sub(r"\r\n?", "\n", text)
