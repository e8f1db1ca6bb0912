"""The types of the settings that concern access. Reading settings loads no database code."""

import json
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, HttpUrl, ValidationError

from jobroll_admin.errors import Invalid

Role = Literal["viewer", "operator", "editor"]
Rights = Literal["admin"] | Role | dict[str, Role]

PLAIN_PATH = re.compile(r"(/[\w.~-]+)*", re.ASCII)
SELECTOR = re.compile(r"group:.+|[^@\s]*@[^@\s]+")
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def _parse(text: str, example: str) -> HttpUrl:
    try:
        url = HttpUrl(text)
        if not (url.username or url.password) and url.query is None and url.fragment is None:
            return url
    except ValidationError:
        pass
    # The value is left out, as it may hold a password.
    raise Invalid(f"it must be a URL like {example}, with no user, query or fragment.")


def _public_url(text: str) -> str:
    url = _parse(text, "https://example.com/jobroll")
    if not PLAIN_PATH.fullmatch((url.path or "").rstrip("/")):
        raise Invalid(f"its path may hold only letters, digits and . _ ~ -; got {url.path!r}.")
    return str(url).rstrip("/")


def _issuer(text: str) -> str:
    url = _parse(text, "https://accounts.google.com")
    if url.scheme != "https" and url.host not in LOOPBACK:
        raise Invalid("it must start with https://, or anyone on the network could sign in.")
    return str(url).removesuffix("/.well-known/openid-configuration").rstrip("/")


def _selector(text: str) -> str:
    if not SELECTOR.fullmatch(text := text.strip()):
        raise Invalid(
            f"a key must be like ada@example.com, @example.com or group:sre; got {text!r}."
        )
    return text if text.startswith("group:") else text.lower()


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise Invalid('as a variable it must be JSON, like {"group:sre": "admin"}.') from None


PublicUrl = Annotated[str, AfterValidator(_public_url)]
Issuer = Annotated[str, AfterValidator(_issuer)]
OidcRoles = Annotated[
    dict[Annotated[str, AfterValidator(_selector)], Rights], BeforeValidator(_from_json)
]
