"""Reading an executor's reply in any of its spellings."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from jobroll_admin.errors import Invalid

SUCCESS, FAILURE, TIMEOUT = 200, 500, 502
# This parser, unlike the faster ones, takes lone surrogates and raw control characters.
LENIENT = json.JSONDecoder(strict=False)
# An executor accepts every run with the same few bytes, so those are parsed only once.
SHORT_REPLY = 100
TOKEN = re.compile(r"access.?token", re.IGNORECASE)


class Answer(NamedTuple):
    code: int
    message: str = ""
    payload: Any = None

    @property
    def is_unknown_path(self) -> bool:
        return self.code == 404 or (self.code != SUCCESS and "uri-mapping" in self.message)

    @property
    def is_wrong_token(self) -> bool:
        return self.code == 401 or (self.code != SUCCESS and bool(TOKEN.search(self.message)))

    @property
    def is_about_the_call(self) -> bool:
        """The executor refuses the path or the token, so the question went unanswered."""
        return self.is_wrong_token or self.is_unknown_path or 300 <= self.code < 500


def parse_json(body: bytes) -> Any:
    # The strict parser is quicker, and takes half the memory.
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(body)
    try:
        return LENIENT.decode(body.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from None


def parse_reply(status: int, body: bytes) -> Answer | None:
    """None if it says neither yes nor no, like a gateway's error page."""
    return (_parse_short_reply if len(body) <= SHORT_REPLY else _parse_reply)(status, body)


def _parse_reply(status: int, body: bytes) -> Answer | None:
    if 300 <= status < 500:
        return Answer(status, f"HTTP {status}")
    try:
        reply = parse_json(body)
    except Invalid:
        return None
    match reply:
        case {"code": int(code)} if status == SUCCESS:
            message = str(reply.get("msg") or f"code {code}")
            return Answer(code, message, reply.get("content") or reply.get("data"))
        # The Go executor refuses with a list shaped like a callback.
        case [{"handleCode": int(code)} as item]:
            return Answer(code, str(item.get("handleMsg") or f"code {code}"))
    return None


_parse_short_reply = lru_cache(maxsize=256)(_parse_reply)
