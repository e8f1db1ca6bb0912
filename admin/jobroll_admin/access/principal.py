"""Who may do what. The services check this themselves, so no API or page can forget to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, true

from jobroll_admin.db.sets import among
from jobroll_admin.errors import Forbidden, NotFound
from jobroll_admin.model.access_options import Role as Role
from jobroll_admin.phrases import Phrase, _

RANK: dict[Role | None, int] = {None: 0, "viewer": 1, "operator": 2, "editor": 3}
ROLE_NAMES = {"viewer": _("viewer"), "operator": _("operator"), "editor": _("editor")}


@dataclass(frozen=True)
class Principal:
    """A user, a token or a worker, and its rights."""

    name: str
    is_admin: bool = False
    grants: Mapping[str, Role] = field(default_factory=dict)
    everywhere: Role | None = None
    """A role in every app, present and future."""
    user_id: int | None = None
    """The user, or the token's owner."""
    is_token: bool = False

    def can(self, role: Role, app: str) -> bool:
        return self.is_admin or max(RANK[self.everywhere], RANK[self.grants.get(app)]) >= RANK[role]

    def require(self, role: Role, app: str) -> None:
        if not self.can(role, app):
            raise Forbidden(
                _(
                    "This needs the %(role)s role in the app %(app)s.",
                    role=ROLE_NAMES[role],
                    app=app,
                )
            )

    def require_on(self, role: Role, app: str | None, thing: str | Phrase) -> None:
        """Check a role for something looked up by id. Another app's is reported as not found."""
        if app is None or not self.can("viewer", app):
            raise NotFound(_("There is no %(thing)s.", thing=thing))
        self.require(role, app)

    def require_admin(self) -> None:
        if not self.is_admin:
            raise Forbidden(_("Only an administrator can do this."))

    @property
    def sees_all(self) -> bool:
        return self.is_admin or self.everywhere is not None

    def sees(self, app_column: ColumnElement[Any]) -> ColumnElement[bool]:
        """The condition that keeps a query to the apps this principal may view."""
        return true() if self.sees_all else among(app_column, list(self.grants))


SYSTEM = Principal("system", is_admin=True)
