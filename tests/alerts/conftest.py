from contextlib import ExitStack, closing

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.registry.sweep import mark_awake
from jobroll_admin.services.alerts import notifier
from jobroll_admin.services.alerts.channels import create_channel
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.alerts.watcher import watch
from tests.alerts.receivers import MailServer, Webhook
from tests.support.world import World


class Alerts(World):
    """The alert services on the test's clock. It stands in for Apprise, and keeps the messages."""

    def __init__(self, ctx):
        super().__init__(ctx)
        self.notifier = notifier.Notifier(ctx)
        self.error = None
        self._asked, self._open = [], []

    def ask(self, url, message):
        self._asked.append((url, message))
        self._open.append(len(self._asked))
        return len(self._asked)

    def answers(self):
        answered, self._open = self._open, []
        return dict.fromkeys(answered, self.error)

    def close(self):
        pass

    def channel(self, name="ops"):
        return create_channel(self.ctx, SYSTEM, name, f"{name}@example.com")

    def fail(self, job_id, message="KeyError: 'CHF'"):
        run_id = self.start(job_id)
        self.finish(run_id, outcome="failed", message=message)
        return run_id

    def succeed(self, job_id):
        self.finish(self.start(job_id))

    def tell(self, seconds=0):
        """Let time pass, and return the messages that are then sent."""
        self.time += round(seconds * 1000)
        before = len(self._asked)
        collect(self.ctx)
        self.notifier.run_once()
        while self.notifier.busy:
            self.notifier.run_once()
        self.recipients = [url for url, _ in self._asked[before:]]
        return [message for _, message in self._asked[before:]]

    def look(self, seconds=0, *, after_outage=False):
        """The same with a pass of the watcher first, and only the titles."""
        self.time += round(seconds * 1000)
        self.ctx.db.write(lambda conn: self._stay_awake(conn, after_outage))
        watch(self.ctx)
        return [message.title for message in self.tell()]

    def _stay_awake(self, conn, after_outage):
        conn.exec_driver_sql(f"UPDATE registry_state SET awake_at = {self.time}")
        mark_awake(conn, self.ctx.db, self.ctx.settings, after_outage=after_outage)


@pytest.fixture
def alerting(ctx, monkeypatch):
    """With one executor, and one channel named ops."""
    made = Alerts(ctx)
    monkeypatch.setattr(notifier, "AppriseClient", lambda settings: made)
    made.join()
    made.channel()
    return made


@pytest.fixture
def make_webhook():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Webhook(*args, **options)))


@pytest.fixture
def mail_server():
    with closing(MailServer()) as server:
        yield server
