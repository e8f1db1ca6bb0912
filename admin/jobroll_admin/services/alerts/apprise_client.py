"""Sends notifications through Apprise, in a child process that lives only while it has work.

Apprise takes no session or socket from its caller. In a process of its own, its connections can
still be checked against the allowed networks, and it can be killed when it hangs.
"""

import itertools
import multiprocessing
import os
import subprocess
import sys
from contextlib import closing, suppress

from jobroll_admin.config import Settings
from jobroll_admin.model.channel_urls import ANSWER_SECONDS, by_mail_server, is_email
from jobroll_admin.services.alerts.messages import Message
from jobroll_admin.services.alerts.problems import DIED, NO_ANSWER, NO_MAIL_SERVER


class AppriseClient:
    """Any number of requests run at once. One thread at a time may use it."""

    def __init__(self, settings: Settings) -> None:
        self._smtp_url = settings.smtp_url.get_secret_value() if settings.smtp_url else None
        self._numbers = itertools.count()
        self._open: set[int] = set()
        self._answers: dict[int, str | None] = {}
        self._pipe, theirs = multiprocessing.Pipe()
        networks = map(str, settings.alert_networks or settings.executor_networks)
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "jobroll_admin.services.alerts.apprise_process",
                    *networks,
                ],
                stdin=theirs.fileno(),
                env=_environment(settings),
            )

    def ask(self, url: str, message: Message | None) -> int:
        """Start sending, or without a message only check the URL. Returns the request's number."""
        number = next(self._numbers)
        if is_email(url):
            if not self._smtp_url:
                self._answers[number] = NO_MAIL_SERVER
                return number
            url = by_mail_server(url, self._smtp_url)
        self._open.add(number)
        # If the process has died, `answers` finds that out.
        with suppress(OSError):
            self._pipe.send((number, url, message and tuple(message)))
        return number

    def answers(self, seconds: float = 0) -> dict[int, str | None]:
        """The requests that have ended, each with its error. Waits this long for the first."""
        answers, self._answers = self._answers, {}
        try:
            while self._pipe.poll(0 if answers else seconds):
                number, error = self._pipe.recv()
                answers[number] = error
        except (EOFError, OSError):
            answers = dict.fromkeys(self._open, DIED) | answers
        self._open.difference_update(answers)
        return answers

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def send_now(settings: Settings, url: str, message: Message | None = None) -> str | None:
    """Returns what went wrong, if anything did."""
    with closing(AppriseClient(settings)) as client:
        number = client.ask(url, message)
        return client.answers(ANSWER_SECONDS).get(number, NO_ANSWER)


def _environment(settings: Settings) -> dict[str, str]:
    """Without the admin's secrets, and with nothing that would add a proxy or a password."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("JOBROLL_")}
    direct = {name: value for name, value in kept.items() if not name.lower().endswith("_proxy")}
    return direct | {
        "no_proxy": "*",
        "NETRC": os.devnull,
        "REQUESTS_CA_BUNDLE": str(settings.ca_bundle),
    }
