"""The registry hash, which both the admin and its followers compute.

It is the XOR of one SHA-256 for each executor, so a change costs one hash, not a pass over all.
"""

from collections.abc import Mapping
from hashlib import sha256


def entry_digest(app: str, address: str, metadata: Mapping[str, str]) -> int:
    # The admin refuses NUL in all of these, so it cannot be confused with their text.
    fields = [app, address, *(text for pair in sorted(metadata.items()) for text in pair)]
    return int.from_bytes(sha256("".join(f"{text}\0" for text in fields).encode()).digest())


def format_digest(combined: int) -> str:
    return f"{combined:064x}"
