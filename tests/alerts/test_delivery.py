"""Through Apprise, to real servers."""

import socket
from contextlib import closing
from pathlib import Path

import certifi
from aiosmtpd.smtp import AuthResult

from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.certificates import CERTIFICATE
from jobroll_admin.config import Settings
from jobroll_admin.services.alerts import notifier
from jobroll_admin.services.alerts.apprise_client import (
    AppriseClient,
)
from jobroll_admin.services.alerts.channels import create_channel, list_channels
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.alerts.messages import Message
from jobroll_admin.services.alerts.problems import DIED, NO_ANSWER, NO_MAIL_SERVER
from tests.alerts.receivers import SECRET, MailServer
from tests.support.tls import Authority
from tests.support.world import World

MESSAGE = Message("账单 <b>is failing</b>", "<script>x</script> & more", "failure")


def send(urls, **settings):
    """Returns each URL's error."""
    with closing(AppriseClient(Settings(**settings))) as client:
        numbers, answers = [client.ask(url, MESSAGE) for url in urls], {}
        wait_for(lambda: answers.update(client.answers(1)) or len(answers) == len(urls))
    return [answers[number] for number in numbers]


def test_email_arrives_as_text_and_a_refusal_gives_the_servers_reason(mail_server):
    html = f"{mail_server.url}&to=html@example.com&format=html"
    *sent, refused = send(["a+b@example.com", html, "nobody@example.com"], smtp_url=mail_server.url)

    assert sent == [None, None]
    assert "No such mailbox" in refused
    mails = {recipient: mail for [recipient], mail in mail_server.messages}
    plain = mails["a+b@example.com"]
    assert (plain["Subject"], plain.get_content_type()) == (MESSAGE.title, "text/plain")
    assert plain.get_content().strip() == MESSAGE.body
    assert "&lt;script&gt;" in mails["html@example.com"].get_body(["html"]).get_content()


def test_errors_are_real_and_no_redirect_or_proxy_is_used(make_webhook, monkeypatch):
    broken, moved, proxy = make_webhook(503), make_webhook(307), make_webhook()
    monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.host}")
    monkeypatch.setenv("NO_PROXY", "")
    urls = [f"{broken.url}&optional=yes", f"{moved.url}&redirect=yes", "ops@example.com"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        errors = send([*urls, f"json://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}"])

    assert "503" in errors[0]
    assert "No room for /****" in errors[0]
    assert "307" in errors[1]
    assert errors[2] == NO_MAIL_SERVER
    assert errors[3].startswith("Connection refused. ")
    assert (moved.calls, proxy.calls) == ([f"/{SECRET}"], [])


def test_channels_that_hang_delay_no_other(make_webhook):
    hanging, healthy = make_webhook(), make_webhook()
    hanging.gate.clear()
    with closing(AppriseClient(Settings())) as client:
        stuck = []
        for _ in range(40):
            stuck.append(client.ask(hanging.url, MESSAGE))
            wait_for(lambda: len(hanging.calls) == len(stuck))
        number = client.ask(healthy.url, MESSAGE)
        assert wait_for(lambda: client.answers(1)) == {number: None}

        client._process.kill()
        assert wait_for(lambda: client.answers(1)) == dict.fromkeys(stuck, DIED)


def test_a_channel_that_never_answers_is_given_up_on(make_ctx, make_webhook, monkeypatch):
    world, hanging = World(make_ctx()), make_webhook()
    hanging.gate.clear()
    create_channel(world.ctx, SYSTEM, "ops", hanging.url)
    world.join()
    world.finish(world.start(world.job(notify=["ops"])), outcome="failed")
    collect(world.ctx)
    monkeypatch.setattr(notifier, "ANSWER_SECONDS", 0)
    sender = notifier.Notifier(world.ctx)
    wait_for(lambda: sender.run_once() and not sender.busy)

    [channel] = list_channels(world.ctx, SYSTEM).items
    assert channel.error == NO_ANSWER
    assert channel.retry_at > world.time


def test_a_webhook_that_is_slow_to_answer_has_not_failed(make_webhook):
    slow = make_webhook()
    slow.gate.clear()
    with closing(AppriseClient(Settings())) as client:
        patient, hasty = client.ask(slow.url, MESSAGE), client.ask(f"{slow.url}&rto=5", MESSAGE)
        # By the time that the second gives up, Apprise's own limit has passed for the first.
        [(number, error)] = wait_for(lambda: client.answers(1)).items()
        assert number == hasty and "timed out" in error
        slow.gate.set()
        assert wait_for(lambda: client.answers(1)) == {patient: None}


def test_https_and_both_kinds_of_mail_over_tls_trust_a_private_ca_in_ssl_cert_file(
    make_ctx, make_webhook, tmp_path, monkeypatch
):
    def check_password(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"me", b"p@ss"))

    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    authority = Authority(tmp_path)
    tls, login = authority.server_context, {"authenticator": check_password}
    webhook = make_webhook(tls=tls)
    with (
        closing(MailServer(tls_context=tls, auth_required=True, **login)) as starttls,
        closing(MailServer(ssl_context=tls, auth_require_tls=False, **login)) as implicit,
    ):
        mail = "mailtos://me:p%40ss@127.0.0.1:{}?from=me@example.com&to=ops@example.com"
        urls = [webhook.url, mail.format(starttls.port), f"{mail.format(implicit.port)}&mode=ssl"]
        for error in send(urls, data_dir=make_ctx().settings.data_dir):
            assert "CERTIFICATE_VERIFY_FAILED" in error

        monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
        settings = make_ctx().settings
        assert send(urls, data_dir=settings.data_dir) == [None] * 3
    assert webhook.titles == [MESSAGE.title]
    assert len(starttls.messages) == len(implicit.messages) == 1
    public = CERTIFICATE.findall(Path(certifi.where()).read_bytes())
    assert set() < set(public) < set(CERTIFICATE.findall(settings.ca_bundle.read_bytes()))
