"""A channel's URL: an Apprise URL, which is a secret, or a plain email address, which is not."""

import re
from urllib.parse import quote, unquote, unquote_plus

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _
from jobroll_admin.text import CONTROL, NAME_LIMIT

URL_LIMIT = 4000
# How long a channel has to accept a message.
ANSWER_SECONDS = 30
MASK = "****"
EMAIL = re.compile(r"[\w.+'=-]+@[\w-]+(\.[\w-]+)*")
URL = re.compile(r"([a-z0-9]{1,32})://(.*)", re.IGNORECASE)
# Apprise services that show, print or write something on the machine that sends.
LOCAL = {
    *("blink1", "cups", "dbus", "gio", "glib", "gnome", "kde"),
    *("macosx", "qt", "swiftdialog", "syslog", "windows"),
}
# Webhook addresses as these services give them. Apprise itself recognises Slack's and WeCom's.
PASTED = {
    "dingtalk": re.compile(r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)"),
    "feishu": re.compile(r"https://open\.feishu\.cn/open-apis/bot/v2/hook/([\w-]+)/?"),
}
PUBLIC_OPTIONS = {"to", "cc", "bcc", "from", "smtp", "mode", "format", "method", "cto", "rto"}
SERVER = re.compile(r"localhost|.+\..+|\[.+\]|.+:\d+")
# A shorter secret is masked only as a whole word, because it may occur inside ordinary ones.
LONG_SECRET = 8


def clean_url(text: str) -> str:
    """No error repeats any of it but the scheme."""
    url = text.strip()
    if len(url) > URL_LIMIT:
        raise Invalid(
            _(
                "%(field)s must be at most %(limit)s characters; got %(n)s.",
                field="url",
                limit=URL_LIMIT,
                n=len(url),
            )
        )
    if is_email(url):
        return url
    for service, pattern in PASTED.items():
        if pasted := pattern.fullmatch(url):
            return f"{service}://{pasted[1]}"
    if CONTROL.search(url) or not (match := URL.fullmatch(url)):
        raise Invalid(
            _(
                "%(field)s must be one email address, or one Apprise URL such as "
                "jsons://example.com/hook.",
                field="url",
            )
        )
    scheme = match[1].lower()
    if scheme in LOCAL:
        raise Invalid(
            _(
                "%(field)s: %(scheme)s:// is refused, because it acts on the admin's own machine.",
                field="url",
                scheme=scheme,
            )
        )
    if url == masked(url):
        raise Invalid(_("%(field)s is the masked form. Enter the whole URL.", field="url"))
    return f"{scheme}://{match[2]}"


def check_smtp_url(url: str) -> None:
    if not url.lower().startswith(("mailto://", "mailtos://")):
        raise Invalid(
            "smtp_url must look like mailtos://user:password@smtp.example.com?from=me@example.com."
        )


def is_email(text: str) -> bool:
    return len(text) <= NAME_LIMIT and bool(EMAIL.fullmatch(text))


def split_emails(text: str) -> tuple[list[str], list[str]]:
    """The addresses in a list as people type it, and the pieces that are not addresses."""
    pieces = dict.fromkeys(re.findall(r"[^\s,;<>\uff0c\uff1b\u3001]+", text.lower()))
    return [p for p in pieces if is_email(p)], [p for p in pieces if not is_email(p)]


def by_mail_server(address: str, smtp_url: str) -> str:
    return f"{smtp_url}{'&' if '?' in smtp_url else '?'}to={quote(address)}"


def masked(url: str) -> str:
    """Any part after the scheme may be the key: for many services, even the host is."""
    return url if is_email(url) else f"{url.partition('://')[0]}://{MASK}"


def scrub(text: str, url: str) -> str:
    """`text` without the parts of `url` that may be secret."""
    location, _, query = url.partition("://")[2].partition("?")
    authority, _, path = location.partition("/")
    credentials, _, host = authority.rpartition("@")
    parts = [*credentials.split(":"), *re.split("[/:]", path)]
    if not SERVER.fullmatch(host):
        parts += host.split(":")
    for name, _, value in (option.partition("=") for option in query.split("&")):
        if name.lower() not in PUBLIC_OPTIONS:
            parts += [value or name, *unquote_plus(value).split()]
    forms = {form for p in parts if p for form in (p, unquote(p), quote(unquote(p), safe=""))}
    for secret in sorted(forms, key=len, reverse=True):
        pattern = re.escape(secret)
        if len(secret) < LONG_SECRET:
            pattern = rf"(?<![\w.]){pattern}(?!\.?\w)"
        text = re.sub(pattern, MASK, text, flags=re.IGNORECASE)
    return text
