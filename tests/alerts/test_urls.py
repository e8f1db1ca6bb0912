from ipaddress import ip_network

import pytest

from jobroll_admin.config import load_settings
from jobroll_admin.errors import Invalid
from jobroll_admin.model.channel_urls import clean_url, masked, scrub, split_emails
from jobroll_admin.services.alerts.apprise_process import check_target


@pytest.mark.parametrize("url", ["syslog://", " DBus:// ", "macosx://", "cups://printer"])
def test_services_that_act_on_the_admins_machine_are_refused(url):
    with pytest.raises(Invalid, match="the admin's own machine"):
        clean_url(url)


@pytest.mark.parametrize(
    "url", ["", "hunter2", "json://a/hunter2\njson://b", "json://****", "json://" + "hunter2" * 999]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(Invalid, match=r"^url") as refusal:
        clean_url(url)
    assert "hunter2" not in str(refusal.value)


def test_a_robots_address_may_be_pasted_as_its_service_gives_it():
    assert clean_url("https://oapi.dingtalk.com/robot/send?access_token=ab12") == "dingtalk://ab12"
    assert clean_url("https://open.feishu.cn/open-apis/bot/v2/hook/ab-12") == "feishu://ab-12"


def test_a_url_is_shown_as_its_scheme_alone():
    assert masked(clean_url(" WeComBot://the-key\r\n")) == "wecombot://****"
    assert masked("ops@example.com") == "ops@example.com"


@pytest.mark.parametrize(
    ("url", "said", "shown"),
    [
        ("jsons://u:p%40ss@a.example/k3y", "a.example: p@ss /k3y", "a.example: **** /****"),
        ("json://a.example?+Authorization=Bearer%20t0k", "bad t0k.", "bad ****."),
        ("wecombot://the-long-key", "send?key=the-long-key", "send?key=****"),
        ("tgram://123456789:abcdefghij/42", "/bot123456789:abcdefghij/", "/bot****:****/"),
        ("mailto://127.0.0.1:25/1?to=a@b.c", "127.0.0.1 refused a@b.c", "127.0.0.1 refused a@b.c"),
    ],
)
def test_an_error_keeps_its_cause_and_loses_the_secrets(url, said, shown):
    assert scrub(said, url) == shown


def test_email_lists_are_read_as_people_type_them():
    text = " A@example.com;b@example.com\uff0c<c@example.com>,\na@example.com, oncall"
    assert split_emails(text) == (["a@example.com", "b@example.com", "c@example.com"], ["oncall"])


@pytest.mark.parametrize(
    ("target", "networks", "reason"),
    [
        (("169.254.169.254", 80), [], "metadata"),
        (("::ffff:169.254.169.254", 80, 0, 0), [], "metadata"),
        (("192.0.2.1", 443), ["10.0.0.0/8"], "alert_networks"),
        ("/dev/log", [], "own machine"),
    ],
)
def test_the_rule_for_outgoing_calls_holds_for_channels(target, networks, reason):
    """The check is only called here: no socket is made."""
    networks = [ip_network(text) for text in networks]
    with pytest.raises(PermissionError, match=reason):
        check_target(networks, "socket.connect", (None, target))
    check_target(networks, "socket.connect", (None, ("10.1.2.3", 443)))


def test_a_wrong_smtp_url_is_refused_at_start_without_being_repeated():
    with pytest.raises(Invalid, match="smtp_url must look like mailtos://") as refusal:
        load_settings(smtp_url="smtp://me:hunter2@example.com")
    assert "hunter2" not in str(refusal.value)
