"""Reading a request's body within limits that bound the memory it takes once parsed."""

from wsgiref.types import WSGIEnvironment

from jobroll_admin.errors import TooLarge

KIB, MIB = 1024, 1024 * 1024
# The limit for callers who are not signed in. Any body this small is received without a thread.
SMALL_BODY = 64 * KIB
# Size alone is not enough: the three bytes of `{},` take seventy once parsed.
VALUE_LIMIT = 500_000


def read_body(environ: WSGIEnvironment, limit: int) -> bytes:
    fits = int(environ.get("CONTENT_LENGTH") or 0) <= limit
    body: bytes = environ["wsgi.input"].read(limit + 1) if fits else b""
    if not fits or len(body) > limit:
        size = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"
        raise TooLarge(f"The body is over the limit of {size} ({limit:,} bytes).")
    if len(body) > VALUE_LIMIT and _has_too_many_values(body):
        raise TooLarge(f"The body is over the limit of {VALUE_LIMIT:,} JSON values.")
    return body


def _has_too_many_values(body: bytes) -> bool:
    if _count_values(body) <= VALUE_LIMIT:
        return False
    # In UTF-16 or UTF-32, a byte that looks like a quote may be half of another character.
    if b"\0" in body[:4]:
        return True
    # Count again without the strings, a slice at a time so that splitting takes little memory.
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    values, in_string = 0, 0
    for start in range(0, len(unescaped), SMALL_BODY):
        pieces = unescaped[start : start + SMALL_BODY].split(b'"')
        values += _count_values(b"".join(pieces[in_string::2]))
        if values > VALUE_LIMIT:
            return True
        in_string = (in_string + len(pieces) - 1) % 2
    return False


def _count_values(text: bytes) -> int:
    """Every value but the outermost follows one of these signs."""
    return sum(map(text.count, b",[{"))
