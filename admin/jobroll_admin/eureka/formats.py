"""Eureka's XML and JSON, which differ in more than syntax: one key is even spelled differently.

A registry may have tens of thousands of instances, so each is written once and remembered. The XML
comes from string templates, which are several times as fast as ElementTree.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple, Protocol

from msgspec import Raw, json

Action = Literal["ADDED", "MODIFIED", "DELETED"]

REMEMBERED_INSTANCES = 50_000
# The Java client picks a class by these names.
DATA_CENTER_CLASS = "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo"
NO_METADATA_CLASS = "java.util.Collections$EmptyMap"
# Eureka's defaults. A client that only fetches does nothing with them.
RENEWAL_SECONDS, LEASE_SECONDS = 30, 90

# The registry has checked each address, and this is far quicker than `urlsplit`.
_ADDRESS = re.compile(r"http(s?)://(?:\[(.*?)\]|([^:/]*)):?(\d*)", re.IGNORECASE)
_UNSAFE_IN_TEXT = re.compile("[&<>\0-\x08\x0b-\x1f\ufffe\uffff]")
_UNSAFE_IN_TAG = re.compile(r"^[\d.-]|[^\w.-]", re.ASCII)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}


class Instance(NamedTuple):
    """An executor. Its app is named as in Jobroll."""

    app: str
    address: str
    action: Action
    joined_at: int = 0
    metadata: tuple[tuple[str, str], ...] = ()

    @property
    def status(self) -> str:
        return "DOWN" if self.action == "DELETED" else "UP"

    @property
    def endpoint(self) -> tuple[str, int, bool]:
        """The host, the port, and whether it takes TLS."""
        found = _ADDRESS.match(self.address)
        assert found
        secure, ipv6, host, port = found.groups()
        return ipv6 or host, int(port or (443 if secure else 80)), bool(secure)


class Format(Protocol):
    media_type: str

    def applications(self, version: int, total: int, instances: Sequence[Instance]) -> bytes:
        """`total` counts the whole registry, also in a delta."""

    def application(self, name: str, instances: Sequence[Instance]) -> bytes: ...


class Xml:
    media_type = "application/xml"

    def applications(self, version: int, total: int, instances: Sequence[Instance]) -> bytes:
        head = (
            f"<applications><versions__delta>{version}</versions__delta>"
            f"<apps__hashcode>{_hashcode(total)}</apps__hashcode>"
        )
        apps = (self.application(name, members) for name, members in _by_app(instances))
        return b"".join([head.encode(), *apps, b"</applications>"])

    def application(self, name: str, instances: Sequence[Instance]) -> bytes:
        head = f"<application><name>{_text(name)}</name>"
        return b"".join([head.encode(), *map(_xml_instance, instances), b"</application>"])


class Json:
    media_type = "application/json"

    def applications(self, version: int, total: int, instances: Sequence[Instance]) -> bytes:
        body = {
            "versions__delta": str(version),
            "apps__hashcode": _hashcode(total),
            "application": [self._app(name, members) for name, members in _by_app(instances)],
        }
        return json.encode({"applications": body})

    def application(self, name: str, instances: Sequence[Instance]) -> bytes:
        return json.encode({"application": self._app(name, instances)})

    def _app(self, name: str, instances: Sequence[Instance]) -> dict[str, object]:
        return {"name": name, "instance": list(map(_json_instance, instances))}


XML, JSON = Xml(), Json()


def _hashcode(total: int) -> str:
    """Each status with its count. A client whose copy counts otherwise fetches everything again."""
    return f"UP_{total}_" if total else ""


def _by_app(instances: Sequence[Instance]) -> Iterable[tuple[str, list[Instance]]]:
    """Eureka's names are in upper case. The order within an app is kept."""

    def name(instance: Instance) -> str:
        return instance.app.upper()

    return ((app, list(members)) for app, members in groupby(sorted(instances, key=name), name))


@lru_cache(maxsize=REMEMBERED_INSTANCES)
def _xml_instance(instance: Instance) -> bytes:
    host, port, secure = instance.endpoint
    app, address, host = _text(instance.app), _text(instance.address), _text(host)
    labels = "".join([f"<{(tag := _tag(k))}>{_text(v)}</{tag}>" for k, v in instance.metadata])
    no_labels = f'<metadata class="{NO_METADATA_CLASS}"/>'
    return (
        f"<instance><instanceId>{app}@{address}</instanceId>"
        f"<hostName>{host}</hostName><app>{_text(instance.app.upper())}</app>"
        f"<ipAddr>{host}</ipAddr>"
        f"<status>{instance.status}</status><overriddenstatus>UNKNOWN</overriddenstatus>"
        f'<port enabled="{_flag(not secure)}">{port}</port>'
        f'<securePort enabled="{_flag(secure)}">{port}</securePort>'
        "<countryId>1</countryId>"
        f'<dataCenterInfo class="{DATA_CENTER_CLASS}"><name>MyOwn</name></dataCenterInfo>'
        f"<leaseInfo><renewalIntervalInSecs>{RENEWAL_SECONDS}</renewalIntervalInSecs>"
        f"<durationInSecs>{LEASE_SECONDS}</durationInSecs>"
        f"<registrationTimestamp>{instance.joined_at}</registrationTimestamp></leaseInfo>"
        f"{f'<metadata>{labels}</metadata>' if labels else no_labels}"
        f"<homePageUrl>{address}</homePageUrl>"
        f"<vipAddress>{app}</vipAddress><secureVipAddress>{app}</secureVipAddress>"
        f"<actionType>{instance.action}</actionType></instance>"
    ).encode()


@lru_cache(maxsize=REMEMBERED_INSTANCES)
def _json_instance(instance: Instance) -> Raw:
    host, port, secure = instance.endpoint
    fields = {
        "instanceId": f"{instance.app}@{instance.address}",
        "hostName": host,
        "app": instance.app.upper(),
        "ipAddr": host,
        "status": instance.status,
        "overriddenStatus": "UNKNOWN",
        "port": {"$": port, "@enabled": _flag(not secure)},
        "securePort": {"$": port, "@enabled": _flag(secure)},
        "countryId": 1,
        "dataCenterInfo": {"@class": DATA_CENTER_CLASS, "name": "MyOwn"},
        "leaseInfo": {
            "renewalIntervalInSecs": RENEWAL_SECONDS,
            "durationInSecs": LEASE_SECONDS,
            "registrationTimestamp": instance.joined_at,
        },
        "metadata": dict(instance.metadata) or {"@class": NO_METADATA_CLASS},
        "homePageUrl": instance.address,
        "vipAddress": instance.app,
        "secureVipAddress": instance.app,
        "actionType": instance.action,
    }
    return Raw(json.encode(fields))


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _text(text: str) -> str:
    """XML has no way to write most control characters, and one would spoil the whole reply."""
    return _UNSAFE_IN_TEXT.sub(_entity, text)


def _entity(found: re.Match[str]) -> str:
    return _ENTITIES.get(found[0], "\ufffd")


@lru_cache(maxsize=1024)
def _tag(key: str) -> str:
    """A metadata key is an element's name, so `my key` becomes `my_x0020_key`."""
    return _UNSAFE_IN_TAG.sub(lambda found: f"_x{ord(found[0]):04X}_", key) or "_"
