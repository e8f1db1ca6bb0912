"""A handler that makes one fixed HTTP request.

The URL and the headers may be secret. aiohttp's errors quote them, and so do many servers' replies,
so failures are described here and the reply is masked.
"""

import os
import re
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import msgspec

from jobroll_executor.credentials import is_http_url
from jobroll_executor.errors import Fail, JobrollError, Retry
from jobroll_executor.handlers.arguments import as_builtin
from jobroll_executor.run import Run

if TYPE_CHECKING:
    import aiohttp

DEFAULT_TIMEOUT_SECONDS = 30
LOGGED_CHARACTERS = 4000
# Far more than is logged, so that a secret which the cut would halve is still recognised.
KEPT_BYTES = 1 << 16
# Masking anything shorter would garble the reply.
SHORTEST_SECRET = 6
# A shorter part of a path is usually a word, such as "health".
SHORTEST_PATH_TOKEN = 16
PUBLIC_HEADERS = ("accept", "content-type")

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile("[\0-\x08\n-\x1f\x7f]")


@dataclass(frozen=True, repr=False)
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None

    @staticmethod
    def checked(
        name: str, url: str, method: str, headers: Mapping[str, object] | None, body: object
    ) -> "HttpRequest":
        """From the arguments of `Executor.http`."""
        if not is_http_url(url := str(url).strip()):
            raise JobrollError(f"The URL of {name!r} must look like https://example.com/path.")
        if not _TOKEN.fullmatch(method := str(method).strip().upper()):
            raise JobrollError(f"The method of {name!r} must be a word such as GET or POST.")
        fields = {}
        for key, value in (headers or {}).items():
            if not _TOKEN.fullmatch(key := str(key).strip()):
                raise JobrollError(f"A header's name in {name!r} has a space, a colon or the like.")
            if not isinstance(value, str | int) or _CONTROL.search(text := str(value).strip()):
                raise JobrollError(f"The header {key} of {name!r} must be one line of text.")
            fields[key] = text
        if "@" in urlsplit(url).netloc and "authorization" in map(str.lower, fields):
            raise JobrollError(f"Give {name!r} a user in its URL or an Authorization, not both.")
        if body is None or isinstance(body, bytes):
            return HttpRequest(method, url, fields, body)
        content, content_type = _encode(name, body)
        if "content-type" not in map(str.lower, fields):
            fields["Content-Type"] = content_type
        return HttpRequest(method, url, fields, content)

    async def __call__(self, run: Run) -> str:
        import aiohttp  # Slow to import, and a program may never start its executor.

        # The worker enforces the job's timeout. This one is for a run that came without any.
        seconds = None if run.assignment.timeout else DEFAULT_TIMEOUT_SECONDS
        try:
            async with (
                aiohttp.ClientSession(
                    timeout=aiohttp.ClientTimeout(total=seconds), middlewares=[self._guard]
                ) as session,
                session.request(
                    self.method, self.url, headers=self.headers, data=self.body
                ) as reply,
            ):
                status = await self._log(reply)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problem = _describe(error)
        else:
            if reply.status < 400:
                return status
            problem = status
        # Raised out here, so that it has no link to aiohttp's error.
        raise Retry(problem)

    async def _guard(
        self, request: "aiohttp.ClientRequest", send: "aiohttp.ClientHandlerType"
    ) -> "aiohttp.ClientResponse":
        """Sees each request, including those that follow a redirect."""
        now = request.url
        given = type(now)(self.url)
        same_port = (now.scheme, now.port) in ((given.scheme, given.port), ("https", 443))
        if (self.headers or self.body) and not (now.host == given.host and same_port):
            raise Fail(
                "It was redirected to another server, which is not given the job's headers or "
                "body. Give the job the URL that it is redirected to."
            )
        reply = await send(request)
        # aiohttp would follow it with a GET, and the job would succeed without its POST.
        if reply.status == 301 and request.method == "POST":
            reply.close()
            raise Fail("The URL has moved (HTTP 301), and took no POST. Give the job the new URL.")
        return reply

    async def _log(self, reply: "aiohttp.ClientResponse") -> str:
        """Reads to the end, since a server may stop its work when the caller hangs up."""
        status = self._masked(f"HTTP {reply.status} {reply.reason or ''}".rstrip())
        print(status)
        start = b""
        try:
            async for chunk in reply.content.iter_any():
                start += chunk[: KEPT_BYTES - len(start)]
        finally:
            try:
                text = self._masked(start.decode(reply.charset or "utf-8", "replace"))
            except LookupError:
                text = self._masked(start.decode(errors="replace"))
            if text:
                print(text[:LOGGED_CHARACTERS] + (" [...]" if text[LOGGED_CHARACTERS:] else ""))
        return status

    def _masked(self, text: str) -> str:
        url = urlsplit(self.url)
        values = [value for key, value in self.headers.items() if key.lower() not in PUBLIC_HEADERS]
        secrets = {url.netloc, url.password or "", url.path, url.query, *values}
        secrets |= {pair.partition("=")[2] for pair in url.query.split("&")}
        # Many webhooks have their token in the path.
        secrets |= {part for part in url.path.split("/") if len(part) >= SHORTEST_PATH_TOKEN}
        secrets |= {value.rpartition(" ")[2] for value in values}  # What follows "Bearer".
        for secret in sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "****")
        return text


def _encode(name: str, body: object) -> tuple[bytes, str]:
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    try:
        return msgspec.json.encode(body, enc_hook=as_builtin), "application/json"
    except TypeError as error:
        raise JobrollError(f"The body of {name!r} must be text or JSON, and {error}.") from None


def _describe(error: Exception) -> str:
    cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "The server's certificate is not trusted, has expired or is for another name."
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed: {cause.reason}."
    if isinstance(cause, socket.gaierror):
        return f"The host's name cannot be resolved: {cause.strerror}."
    if isinstance(cause, OSError) and cause.errno:
        return f"The request failed: {os.strerror(cause.errno)}."
    if isinstance(cause, TimeoutError):
        return f"The reply did not come within {DEFAULT_TIMEOUT_SECONDS} s."
    return f"The request failed: {type(error).__name__}."
