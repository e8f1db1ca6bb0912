"""The options in a database URL, as hosts and other drivers spell them, for our own drivers.

Each option is honoured, or has no bearing on Jobroll, or is refused by name. Names are compared
without case, hyphens or underscores, so `sslMode`, `ssl-mode` and `ssl_mode` are one option.
"""

import os
import re
import ssl
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL

from jobroll_admin.errors import Invalid
from jobroll_admin.text import suggestion

T = TypeVar("T")

# These tune another driver in ways that change nothing for us.
IRRELEVANT = {
    *("allowmultiqueries", "allowpublickeyretrieval", "autoreconnect", "cacheprepstmts"),
    *("connectiontimezone", "loc", "nullcatalogmeanscurrent", "parsetime", "pgbouncer"),
    *("preparethreshold", "rewritebatchedinserts", "rewritebatchedstatements", "servertimezone"),
    *("stringtype", "tinyint1isbit", "useserverprepstmts", "useunicode", "zerodatetimebehavior"),
}
ABOUT_TLS = re.compile("ssl|tls|cert|keystore|truststore")
BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


class Tls(IntEnum):
    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


LIBPQ_MODES = {
    Tls.DISABLED: "disable",
    Tls.PREFERRED: "prefer",
    Tls.REQUIRED: "require",
    Tls.VERIFY_CA: "verify-ca",
    Tls.VERIFY_IDENTITY: "verify-full",
}
MODES = {mode.name: mode for mode in Tls} | {name: mode for mode, name in LIBPQ_MODES.items()}
# For each of MySQL's switches: the least that `true` demands, and the most that `false` allows.
MYSQL_SWITCHES = {
    "ssl": (Tls.REQUIRED, Tls.DISABLED),
    "usessl": (Tls.REQUIRED, Tls.DISABLED),
    "requiressl": (Tls.REQUIRED, Tls.VERIFY_IDENTITY),
    "sslverifycert": (Tls.VERIFY_CA, Tls.REQUIRED),
    "verifyservercertificate": (Tls.VERIFY_CA, Tls.REQUIRED),
    "sslverifyidentity": (Tls.VERIFY_IDENTITY, Tls.VERIFY_CA),
    "sslcheckhostname": (Tls.VERIFY_IDENTITY, Tls.VERIFY_CA),
}
MYSQL_TLS_FILES = ("sslca", "sslcapath", "sslcert", "sslkey", "sslkeypassword", "sslcipher")
MYSQL_TEXTS = ("unix_socket", "bind_address", "program_name", "init_command")
MYSQL_SECONDS = ("connect_timeout", "read_timeout", "write_timeout")


class Option(NamedTuple):
    name: str
    """As it was typed."""
    value: str

    def choose(self, choices: Mapping[str, T]) -> T:
        for text, choice in choices.items():
            if _key(text) == _key(self.value):
                return choice
        allowed = ", ".join(choices)
        raise _refusal(f"{self.name} must be one of {allowed}; got {self.value[:40]!r}")


def postgresql_options(url: URL) -> tuple[dict[str, str], str | None]:
    """Keywords for libpq, and the schema to use if one is named."""
    from psycopg.pq import Conninfo

    # SQLAlchemy reads these two, which are repeated to list several servers.
    given = _options(url.difference_update_query(["host", "port"]))
    keywords = [each.keyword.decode() for each in Conninfo.get_defaults()]
    options = {name: given.pop(_key(name)).value for name in keywords if _key(name) in given}
    if options.get("sslmode", "allow") != "allow":
        options["sslmode"] = LIBPQ_MODES[Option("sslmode", options["sslmode"]).choose(MODES)]
    if switch := given.pop("ssl", None):
        # As in a URL that libpq reads itself.
        is_on = switch.choose(BOOLEANS)
        mode = options.setdefault("sslmode", "require" if is_on else "disable")
        if is_on != (mode in ("require", "verify-ca", "verify-full")):
            raise _refusal(f"{switch.name} contradicts sslmode")
    if options.get("sslrootcert", "system") != "system":
        # libpq would go on unverified if the file were missing, or the server had no TLS.
        if options.get("sslmode") == "require":
            options["sslmode"] = "verify-ca"
        options.setdefault("sslmode", os.environ.get("PGSSLMODE", "verify-ca"))
    if len(url.normalized_query.get("host", ())) > 1 or "," in str(url.query.get("host", url.host)):
        # Otherwise libpq takes the first server that answers, which may be a standby.
        options.setdefault("target_session_attrs", "read-write")
    schemas = [given.pop(key) for key in ("currentschema", "schema", "searchpath") if key in given]
    if len(schemas) > 1:
        raise _refusal(f"{schemas[0].name} and {schemas[1].name} both name a schema")
    _refuse_the_rest(given, known=keywords)
    return options, schemas[0].value if schemas else None


def mysql_options(url: URL, *, from_java: bool = False) -> dict[str, Any]:
    """Keywords for PyMySQL. `from_java` passes over any unknown option that is not about TLS."""
    given = _options(url)
    # PyMySQL would encode it as Latin-1, but the server hashed the UTF-8 that its own clients send.
    options: dict[str, Any] = {"password": (url.password or "").encode(), "charset": "utf8mb4"}
    options |= _mysql_tls(given)
    options |= {name: given.pop(_key(name)).value for name in MYSQL_TEXTS if _key(name) in given}
    for name in MYSQL_SECONDS:
        if option := given.pop(_key(name), None):
            if not re.fullmatch("[0-9]{1,7}", option.value):
                raise _refusal(f"{option.name} must be a whole number; got {option.value[:40]!r}")
            # Java's connectTimeout is in milliseconds, and 0 asks for no limit.
            if seconds := int(option.value) / (1 if "_" in option.name else 1000):
                options[name] = seconds
    if from_java:
        given = {key: option for key, option in given.items() if ABOUT_TLS.search(key)}
    _refuse_the_rest(given, known=["ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", *MYSQL_TEXTS])
    return options


def check_sqlite_options(url: URL) -> None:
    _refuse_the_rest(_options(url), known=[])


def _refuse_the_rest(left: dict[str, Option], known: list[str]) -> None:
    for key, option in left.items():
        if key in ("charset", "characterencoding"):
            option.choose({"utf8": True, "utf8mb4": True})
        elif key not in IRRELEVANT:
            hint = suggestion(option.name, known) or " Remove it."
            if ABOUT_TLS.search(key):
                hint = " Set TLS with sslmode, and a PEM file in ssl_ca (MySQL) or sslrootcert."
            raise Invalid(f"The database URL's option {option.name[:60]} is not supported.{hint}")


def _mysql_tls(given: dict[str, Option]) -> dict[str, Any]:
    """Takes the TLS options out of `given`."""
    files = {key: given.pop(key) for key in MYSQL_TLS_FILES if key in given}
    mode = _mysql_tls_mode(given, files)
    if mode < Tls.REQUIRED:
        return {"ssl_disabled": mode == Tls.DISABLED}
    value = {key: option.value for key, option in files.items()}.get
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == Tls.VERIFY_IDENTITY
    if value("sslkey") and not value("sslcert"):
        raise _refusal("ssl_key needs ssl_cert")
    try:
        if mode == Tls.REQUIRED:
            context.verify_mode = ssl.CERT_NONE
        elif value("sslca") or value("sslcapath"):
            context.load_verify_locations(value("sslca"), value("sslcapath"))
        else:
            context.load_default_certs()
        if certificate := value("sslcert"):
            # Without a password, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, value("sslkey"), value("sslkeypassword", ""))
        if ciphers := value("sslcipher"):
            context.set_ciphers(ciphers)
    except OSError as error:
        names = " or ".join(option.name for option in files.values())
        raise _refusal(f"{names} cannot be used: {error.strerror or error}") from None
    return {"ssl": context}


def _mysql_tls_mode(given: dict[str, Option], files: dict[str, Option]) -> Tls:
    """Each option sets a lower or an upper bound, and is named if the two cross."""
    says_what_to_verify = given.keys() & {"sslmode", "sslverifycert", "verifyservercertificate"}
    at_least = [(Tls.DISABLED, "")]
    at_most = [(Tls.VERIFY_IDENTITY, "")]
    for key, option in files.items():
        needs = Tls.VERIFY_CA if key.startswith("sslca") else Tls.REQUIRED
        at_least.append((needs, option.name))
    for key, (if_true, if_false) in MYSQL_SWITCHES.items():
        if switch := given.pop(key, None):
            if switch.choose(BOOLEANS):
                at_least.append((if_true, switch.name))
            else:
                at_most.append((if_false, switch.name))
    if (disabled := given.pop("ssldisabled", None)) and disabled.choose(BOOLEANS):
        at_most.append((Tls.DISABLED, disabled.name))
    if named := given.pop("sslmode", None):
        at_least.append((named.choose(MODES), named.name))
        if named.choose(MODES) == Tls.DISABLED:
            at_most.append((Tls.DISABLED, named.name))
    (least, demander), (most, limiter) = max(at_least), min(at_most)
    if least > most:
        raise _refusal(f"{demander} contradicts {limiter}")
    # With a CA and no word on what to verify, the host name is verified too.
    if least == Tls.VERIFY_CA and not says_what_to_verify:
        return most
    return min(max(least, Tls.PREFERRED), most)


def _options(url: URL) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for name, values in url.normalized_query.items():
        for value in map(str.strip, values):
            if options.setdefault(_key(name), Option(name.strip(), value)).value != value:
                raise _refusal(f"{name} is given twice")
    return options


def _key(text: str) -> str:
    return re.sub(r"[-_\s]", "", text).lower()


def _refusal(problem: str) -> Invalid:
    return Invalid(f"The database URL's option {problem}.")
