"""The part of a form that gives a user or a token its rights."""

from dataclasses import dataclass, field

from flask import request

from jobroll_admin.console.signin import current_principal
from jobroll_admin.errors import Invalid
from jobroll_admin.services.accounts.grants import EVERY_APP, Grants
from jobroll_admin.services.apps import list_apps
from jobroll_admin.web import context


@dataclass
class RightsForm:
    is_admin: bool = False
    everywhere: str = ""
    rows: list[tuple[str, str]] = field(default_factory=list)

    @staticmethod
    def of(is_admin: bool, grants: Grants) -> "RightsForm":
        rows = [(app, str(role)) for app, role in sorted(grants.items()) if app != EVERY_APP]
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
                raise Invalid(f"The app {app} is listed twice, with different roles.")
        return grants

    def app_names(self) -> list[str]:
        return [app.name for app in list_apps(context(), current_principal())]
