"""What runs in the Apprise client's process. Nothing else imports Apprise."""

import logging
import os
import re
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from ipaddress import ip_address, ip_network
from multiprocessing.connection import Connection
from typing import Any

import certifi
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, OverflowMode
from apprise.plugins.email import NotifyEmail

from jobroll_admin.model.channel_urls import ANSWER_SECONDS, scrub
from jobroll_admin.registry.addresses import Networks, forbidden
from jobroll_admin.services.alerts.problems import REFUSED, UNREADABLE
from jobroll_admin.text import storable

# Apprise reads a reply whole, so only the process's memory limit bounds its size.
MEMORY_BYTES = 1 << 30
STACK_BYTES = 1 << 20
NICENESS = 5
# SMTP has one timeout for connecting and for answers. This leaves time to try a second address.
SMTP_SECONDS = ANSWER_SECONDS - 5
ERROR_LIMIT = 500
# Apprise gives the real cause of a failure only in debug lines that start like this.
CAUSE = re.compile(r"Socket Exception: (.+)", re.DOTALL)
REPLY = re.compile(r"Response Details:\s*b?['\"](.+)['\"]", re.DOTALL)
# Requests wraps a cause in layers of its own, one of which quotes the URL.
WRAPPING = re.compile(r"^HTTPS?ConnectionPool\(.*(?:\[Errno -?\d+\] |url: \S+ |\): |, ')|['\"]\)+$")


def check_target(networks: Networks, event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. It sees each address after resolving, whichever library connects."""
    if event not in ("socket.connect", "socket.sendto"):
        return
    target = arguments[1]
    if not isinstance(target, tuple):
        raise PermissionError("a socket on the admin's own machine is refused")
    for *_, (host, *_) in socket.getaddrinfo(target[0], None, type=socket.SOCK_STREAM):
        ip = ip_address(host)
        if reason := forbidden(ip):
            raise PermissionError(reason)
        if forbidden(ip, networks):
            raise PermissionError(f"{ip} is outside the allowed networks; see alert_networks")


class ErrorLog(logging.Handler):
    """Keeps what Apprise has to say about each thread's request."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[int | None, list[str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        lines, text = self.lines.get(record.thread, []), record.getMessage()
        if record.levelno >= logging.WARNING:
            lines.append(text)
        elif cause := CAUSE.match(text):
            lines.insert(0, WRAPPING.sub("", cause[1]).rstrip(".") + ".")
        elif reply := REPLY.match(text):
            lines.append(f"It answered: {reply[1]}")


class Server:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._answering = threading.Lock()
        self._errors = ErrorLog()
        # With no timeout of its own, Apprise sends in our thread and not in its small pool.
        self._asset = AppriseAsset(
            app_id="Jobroll",
            app_desc="Jobroll",
            service_timeout=0,
            allow_path="",
            allow_url="",
            pgp_autogen=False,
            pem_autogen=False,
            interpret_emojis=False,
        )
        logger = logging.getLogger("apprise")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self._errors)

    def serve(self) -> None:
        """Start a thread for each request, until the admin closes the pipe."""
        with suppress(EOFError, OSError):
            while True:
                threading.Thread(target=self._run, args=self._pipe.recv(), daemon=True).start()

    def _run(self, number: int, url: str, message: tuple[str, str, str] | None) -> None:
        lines = self._errors.lines[threading.get_ident()] = []
        try:
            service = Apprise.instantiate(url, asset=self._asset, suppress_exceptions=False)
            if service is None:
                problem: str | None = UNREADABLE
            elif message and not self._send(service, *message):
                problem = _explain(lines, url)
            else:
                problem = None
        except Exception as error:
            problem = _explain([*lines, str(error) or type(error).__name__], url)
        with self._answering, suppress(OSError):
            self._pipe.send((number, problem))

    def _send(self, service: NotifyBase, title: str, body: str, tone: str) -> bool:
        # Whatever the URL says: an `optional` service's failure would count as a success.
        service.redirects = service.optional = False
        service.retry = 0
        _wait_longer(service)
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE
        sender = Apprise(service, asset=self._asset)
        return bool(sender.notify(body, title, tone, body_format=NotifyFormat.TEXT))


def _wait_longer(service: NotifyBase) -> None:
    """Apprise waits 4 s for an answer, so a slower receiver would get a copy with every retry."""
    # A timeout is on the instance only if the URL gave it, as `rto` or `cto`.
    if "socket_read_timeout" not in vars(service):
        service.socket_read_timeout = ANSWER_SECONDS
    if isinstance(service, NotifyEmail) and "socket_connect_timeout" not in vars(service):
        service.socket_connect_timeout = SMTP_SECONDS


def _explain(lines: list[str], url: str) -> str:
    said = " ".join(scrub(" ".join(dict.fromkeys(lines)), url).split())
    return storable(said or REFUSED, ERROR_LIMIT)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(NICENESS)
    threading.stack_size(STACK_BYTES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    # Without a handler, a library's warning would reach the admin's log, URL and all.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    # The services that do not use Requests, such as MQTT and XMPP, ask certifi directly.
    certifi.where = lambda: os.environ["REQUESTS_CA_BUNDLE"]
    sys.addaudithook(partial(check_target, [ip_network(text) for text in sys.argv[1:]]))
    Server(Connection(sys.stdin.fileno())).serve()
    os._exit(0)


if __name__ == "__main__":
    main()
