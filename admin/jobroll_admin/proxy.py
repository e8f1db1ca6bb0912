"""Serving behind a reverse proxy.

The scheme, host and path prefix come from `public_url`, never from a header. The one header that
is believed is X-Forwarded-For, and only from `trusted_proxies`.
"""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from jobroll_admin.config import Settings

# Longer chains of proxies than this are not followed to their end.
HOPS = 16
PROXY_HEADERS = {
    "HTTP_FORWARDED",
    "HTTP_X_FORWARDED_FOR",
    "HTTP_X_FORWARDED_PROTO",
    "HTTP_X_REAL_IP",
}
# Set in the environment of a request that came straight to the node, and not by `public_url`.
BYPASSED_PROXY = "jobroll.bypassed_proxy"


def behind_proxy(app: WSGIApplication, settings: Settings) -> WSGIApplication:
    if settings.public_url:
        app = _at_public_url(app, settings.public_url)
    return _with_client_address(app, settings) if settings.trusted_proxies else app


def _at_public_url(app: WSGIApplication, public_url: str) -> WSGIApplication:
    scheme, host, prefix, *_ = urlsplit(public_url)
    fixed = {"wsgi.url_scheme": scheme, "HTTP_HOST": host, "SCRIPT_NAME": prefix}

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # A path without the prefix is from a proxy that strips it, or straight from an executor.
        path = environ["PATH_INFO"]
        if f"{path}/".startswith(f"{prefix}/"):
            environ["PATH_INFO"] = path.removeprefix(prefix) or "/"
        other_host = environ.get("HTTP_HOST", "").lower() != host
        environ[BYPASSED_PROXY] = other_host and PROXY_HEADERS.isdisjoint(environ)
        environ.update(fixed)
        return app(environ, start_response)

    return serve


def _with_client_address(app: WSGIApplication, settings: Settings) -> WSGIApplication:
    @lru_cache(maxsize=1024)
    def is_proxy(address: str) -> bool:
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        return any(ip in network for network in settings.trusted_proxies)

    def serve(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Each proxy appends its caller, so the client is the last address that is not a trusted
        # proxy. The client could have made up any that stand before it.
        for hop in reversed(environ.get("HTTP_X_FORWARDED_FOR", "").split(",")[-HOPS:]):
            if not is_proxy(environ["REMOTE_ADDR"]) or not (caller := _address_in(hop)):
                break
            environ["REMOTE_ADDR"] = caller
        return app(environ, start_response)

    return serve


def _address_in(hop: str) -> str | None:
    """Some proxies add the port."""
    hop = hop.strip()
    try:
        host = urlsplit(f"//{hop}").hostname if "[" in hop or hop.count(":") == 1 else hop
        return str(ipaddress.ip_address(host or ""))
    except ValueError:
        return None
