"""Users and API tokens."""

from msgspec import Struct
from pydantic import Field, StrictBool

from jobroll_admin.access.principal import Principal, Role
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, Time, millis, present, present_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT
from jobroll_admin.services.accounts import tokens, users
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Moment, Page

routes = Routes("Users and tokens")


class Rights(Body):
    name: Text
    grants: dict[str, str] = Field(default={})
    """viewer, operator or editor for each app, where the app `*` is every app."""
    is_admin: StrictBool = False


class NewUser(Rights):
    password: str


class UserPatch(Body):
    """What is left out stays as it is. `grants` replaces all the old ones."""

    password: str | None = None
    grants: dict[str, str] | None = None
    is_admin: StrictBool | None = None


class NewToken(Rights):
    expires_at: Time | None = None


class User(Struct):
    id: int
    name: str
    is_admin: bool
    grants: dict[str, Role]
    has_password: bool
    uses_oidc: bool
    created_at: Moment
    signed_in_at: Moment | None


class Token(Struct):
    """`hint` is the token's last four characters. `effective` is what it can do now."""

    id: int
    name: str
    hint: str
    owner: str | None
    is_admin: bool
    grants: dict[str, Role]
    created_at: Moment
    expires_at: Moment | None
    used_at: Moment | None
    effective: tokens.Rights


class IssuedToken(Token):
    """This is the only time that `token` is shown."""

    token: str


@routes.post("/users", status=201)
def create_user(who: Principal, body: NewUser) -> User:
    """Create a user."""
    return present(User, users.create_user(context(), who, **vars(body)))


@routes.get("/users")
def list_users(
    who: Principal, *, cursor: Cursor | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[User]:
    """List users."""
    return present_page(User, users.list_users(context(), who, cursor, limit))


@routes.get("/users/<user_id>")
def get_user(who: Principal, user_id: Id) -> User:
    """Read a user."""
    return present(User, users.get_user(context(), who, user_id))


@routes.patch("/users/<user_id>")
def change_user(who: Principal, user_id: Id, body: UserPatch) -> User:
    """Change a user's rights or password. A new password ends the user's sessions."""
    return present(User, users.update_user(context(), who, user_id, **vars(body)))


@routes.delete("/users/<user_id>")
def delete_user(who: Principal, user_id: Id) -> None:
    """Delete a user, with the user's sessions and tokens."""
    users.delete_user(context(), who, user_id)


@routes.post("/tokens", status=201)
def create_token(who: Principal, body: NewToken) -> IssuedToken:
    """Create an API token."""
    record, secret = tokens.create_token(
        context(), who, body.name, body.grants, body.is_admin, millis(body.expires_at)
    )
    return present(IssuedToken, record, token=secret)


@routes.get("/tokens")
def list_tokens(
    who: Principal, *, cursor: Cursor | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Token]:
    """List API tokens."""
    return present_page(Token, tokens.list_tokens(context(), who, cursor, limit))


@routes.delete("/tokens/<token_id>")
def revoke_token(who: Principal, token_id: Id) -> None:
    """Revoke an API token."""
    tokens.revoke_token(context(), who, token_id)
