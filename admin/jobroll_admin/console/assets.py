"""The console's templates, and its scripts, styles and pictures.

A static file's URL has a digest of them all, so a browser can keep it and still see each upgrade.
"""

from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from flask import Blueprint, send_from_directory
from werkzeug import Response

FOLDER = Path(__file__).with_name("static")
YEAR_SECONDS = 365 * 24 * 3600

blueprint = Blueprint("console", __name__, template_folder="templates")


@blueprint.get("/static/<digest>/<filename>")
def static(digest: str, filename: str) -> Response:
    # During an upgrade, the page may have come from a node of another release.
    max_age = YEAR_SECONDS if digest == _digest() else None
    return send_from_directory(FOLDER, filename, max_age=max_age)


@blueprint.url_defaults
def add_digest(endpoint: str, values: dict[str, Any]) -> None:
    values["digest"] = _digest()


@cache
def _digest() -> str:
    contents = (path.read_bytes() for path in sorted(FOLDER.iterdir()))
    return blake2b(b"".join(contents), digest_size=6).hexdigest()
