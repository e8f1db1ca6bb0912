"""Where the admin is and which token to send it, for workers, followers and the CLI."""

import ipaddress
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from jobroll_executor.errors import JobrollError

DEFAULT_ADMIN_URL = "http://127.0.0.1:8080"
DEFAULT_DATA_DIR = "jobroll-data"
FILE_NAME = "credentials.json"


class Credentials(msgspec.Struct, omit_defaults=True):
    """An owner-only file in the admin's data folder, so that local programs need no settings."""

    admin_url: str
    access_token: str
    api_token: str
    demo_password: str | None = None

    @staticmethod
    def read(data_dir: Path) -> "Credentials | None":
        path = data_dir / FILE_NAME
        try:
            return msgspec.json.decode(path.read_bytes(), type=Credentials)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise JobrollError(f"Cannot read {path}: {error}") from None

    def write(self, data_dir: Path) -> None:
        import tempfile  # Slow to import, and only the admin writes this file.

        # A temporary file is owner-only from its first byte, and a reader never sees half of it.
        with tempfile.NamedTemporaryFile(dir=data_dir, delete=False) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))
        Path(file.name).replace(data_dir / FILE_NAME)


@dataclass(frozen=True)
class AdminAccess:
    urls: tuple[str, ...]
    """One for each node, without a trailing slash."""
    token: str = field(repr=False)
    token_variable: str = "JOBROLL_ACCESS_TOKEN"
    """Where users set this token, for error messages."""


def find_admin(
    kind: Literal["access_token", "api_token"],
    admin: str | Sequence[str] | None = None,
    token: str | None = None,
) -> AdminAccess:
    """Take each value from its argument, else the environment, else the credentials file."""
    variable = f"JOBROLL_{kind.upper()}"
    given = admin or os.environ.get("JOBROLL_ADMIN_URL", "")
    listed = given.split(",") if isinstance(given, str) else given
    urls = tuple(_base_url(url) for url in listed if url.strip())
    token = (token or os.environ.get(variable, "")).strip()
    # The file's tokens belong to the admin on this machine, and must never travel to another.
    if not token and all(map(_is_loopback, urls)):
        data_dir = os.environ.get("JOBROLL_DATA_DIR", "").strip() or DEFAULT_DATA_DIR
        if local := Credentials.read(Path(data_dir).expanduser()):
            urls, token = urls or (local.admin_url,), getattr(local, kind)
    if not token:
        source = (
            "`jobroll token --app NAME` prints it" if kind == "access_token" else "see the console"
        )
        raise JobrollError(
            f"No token for the admin. Set {variable} ({source}), "
            f"or run this beside the admin's {DEFAULT_DATA_DIR} folder."
        )
    return AdminAccess(urls or (DEFAULT_ADMIN_URL,), token, variable)


def is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def without_login(url: str) -> str:
    """The URL without its user name and password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _base_url(text: str) -> str:
    url = text.strip().rstrip("/").removesuffix("/api/v1")
    if not is_http_url(url):
        raise JobrollError(f"The admin URL must look like {DEFAULT_ADMIN_URL}; got {text!r}.")
    return url


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
