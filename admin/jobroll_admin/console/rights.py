"""The part of a form that gives a user or a token its rights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from flask import flash, request
from flask_babel import gettext

from jobroll_admin.console.forms import Inputs
from jobroll_admin.console.signin import current_principal
from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts.grants import EVERY_APP
from jobroll_admin.services.apps import list_apps
from jobroll_admin.web import context

ROLE_INPUT = "role in "
# Warnings travel in the session's cookie, which is small.
WARNINGS = 3


@dataclass
class RightsForm:
    is_admin: bool = False
    everywhere: str = ""
    rows: list[tuple[str, str]] = field(default_factory=list)

    @staticmethod
    def of(is_admin: bool, grants: Mapping[str, str]) -> "RightsForm":
        rows = [(app, role) for app, role in sorted(grants.items()) if app != EVERY_APP]
        return RightsForm(is_admin, grants.get(EVERY_APP, ""), rows)

    @staticmethod
    def posted() -> "RightsForm":
        form = request.form
        pairs = zip(form.getlist("app"), form.getlist("role"), strict=False)
        rows = [(app.strip(), role) for app, role in pairs if app.strip()]
        return RightsForm("is_admin" in form, form.get("everywhere", ""), rows)

    def grants(self) -> dict[str, str]:
        grants = {EVERY_APP: self.everywhere} if self.everywhere else {}
        for app, role in self.rows:
            if role and grants.setdefault(app, role) != role:
                raise Invalid(_("The app %(app)s is listed twice, with different roles.", app=app))
        return grants

    def inputs(self) -> Inputs:
        """Each app's role is an input of its own, so that two people can change different ones."""
        roles = {ROLE_INPUT + app: role for app, role in self.grants().items()}
        return {"is_admin": str(self.is_admin).lower(), **roles}

    @staticmethod
    def from_inputs(inputs: Inputs) -> "RightsForm":
        roles = ((name, role) for name, role in inputs.items() if name.startswith(ROLE_INPUT))
        grants = {name.removeprefix(ROLE_INPUT): role for name, role in roles if role}
        return RightsForm.of(inputs["is_admin"] == "true", grants)

    def app_names(self) -> list[str]:
        return [app.name for app in list_apps(context(), current_principal())]

    def warn_of_unknown_apps(self) -> None:
        """A role may come before its app does, so a name that is not known is not refused."""
        known = self.app_names()
        for app in [app for app, role in self.rows if role and app not in known][:WARNINGS]:
            text = gettext("No app is named %(name)s, so that role gives nothing yet.", name=app)
            if close := get_close_matches(app, known, n=1):
                text += " " + gettext("Did you mean %(name)s?", name=close[0])
            flash(text, "warning")


def app_label(app: str) -> str:
    return str(gettext("Every app")) if app == EVERY_APP else app
