"""Password hashes. One takes 32 MB and a good part of a core, so a process makes one at a time."""

import hashlib
import re
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import choice

from jobroll_admin.errors import Invalid, TooMany
from jobroll_admin.phrases import _

SHORTEST = 8
LONGEST = 1024
QUEUE_LIMIT = 32
# No characters that are taken for one another, or that end a double click's selection.
ALPHABET = "abcdefghjkmnpqrstuvwxyzABCDEFGHJKMNPQRSTUVWXYZ23456789"
# XXL-JOB's hash functions, by the length of their hex digest.
UNSALTED = {32: "md5", 64: "sha256"}
# The password that every XXL-JOB is installed with.
WELL_KNOWN = b"123456"

_queue_slots = threading.BoundedSemaphore(QUEUE_LIMIT)
_hash_lock = threading.RLock()


@contextmanager
def hashing_slot() -> Iterator[None]:
    """Wait for a turn to hash. Past the queue's limit it refuses, so sign-ins hold few threads."""
    if not _queue_slots.acquire(blocking=False):
        raise TooMany("Too many people are signing in at once. Try again in a moment.")
    try:
        with _hash_lock:
            yield
    finally:
        _queue_slots.release()


def generate_password() -> str:
    return "".join(choice(ALPHABET) for _ in range(20))


def hash_new_password(password: str) -> str:
    if not SHORTEST <= (length := len(password.strip())) <= LONGEST:
        raise Invalid(
            _(
                "%(field)s must be %(least)s to %(most)s characters; got %(n)s.",
                field="password",
                least=SHORTEST,
                most=LONGEST,
                n=length,
            )
        )
    return hash_password(password)


def hash_password(password: str) -> str:
    # The engine's process needs Werkzeug on its very first start only.
    from werkzeug.security import generate_password_hash

    with _hash_lock:
        return generate_password_hash(_normal(password))


def unsalted_kind(hex_digest: str) -> str | None:
    """`md5` or `sha256`, or None for an imported hash that must not sign anyone in."""
    hex_digest = hex_digest.strip().lower()
    kind = UNSALTED.get(len(hex_digest)) if re.fullmatch("[0-9a-f]+", hex_digest) else None
    return kind if kind and hex_digest != hashlib.new(kind, WELL_KNOWN).hexdigest() else None


def wrap_unsalted(hex_digest: str) -> str | None:
    """Hashed again, so that it is never stored weak while it waits for its user to sign in."""
    kind = unsalted_kind(hex_digest)
    return kind and f"{kind}/{hash_password(hex_digest.lower())}"


def is_wrapped(stored: str) -> bool:
    return "/" in stored


def matches(stored: str | None, password: str) -> bool:
    from werkzeug.security import check_password_hash

    if stored is None:
        # Taking as long as for a real user keeps the names of users a secret.
        hash_password(password)
        return False
    kind, _, salted = stored.rpartition("/")
    if kind:
        password = hashlib.new(kind, password.strip().encode(errors="replace")).hexdigest()
    with _hash_lock:
        return check_password_hash(salted, _normal(password))


def _normal(password: str) -> str:
    """The same password from any keyboard, and with the spaces that pasting adds."""
    return unicodedata.normalize("NFKC", password).strip().encode(errors="replace").decode()
