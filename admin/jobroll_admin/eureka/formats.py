"""Eureka's XML and JSON, which differ in more than syntax: one key is even spelled differently.

A registry may have tens of thousands of instances. So the XML comes from string templates and the
JSON from structs, which are several times as fast as ElementTree and dictionaries.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Literal, Protocol

from msgspec import Raw, Struct, field, json

Action = Literal["ADDED", "MODIFIED", "DELETED"]

STATUSES = {"ADDED": "UP", "MODIFIED": "UP", "DELETED": "DOWN"}
FLAGS = {True: "true", False: "false"}
# The Java client picks a class by these names.
DATA_CENTER_CLASS = "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo"
NO_METADATA_CLASS = "java.util.Collections$EmptyMap"
# Eureka's defaults. A client that only fetches does nothing with them.
RENEWAL_SECONDS, LEASE_SECONDS = 30, 90

# The registry has checked each address, and this is far quicker than `urlsplit`.
_ADDRESS = re.compile(r"(?i:http(s?))://(?:\[(.*?)\]|([^:/]*)):?(\d*)")
_UNSAFE_IN_TEXT = re.compile("[&<>\0-\x08\x0b-\x1f\ufffe\uffff]")
_UNSAFE_IN_TAG = re.compile(r"^[\d.-]|[^\w.-]", re.ASCII)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_XML_NO_METADATA = f'<metadata class="{NO_METADATA_CLASS}"/>'
_XML_LEASE_TERMS = (
    f"<renewalIntervalInSecs>{RENEWAL_SECONDS}</renewalIntervalInSecs>"
    f"<durationInSecs>{LEASE_SECONDS}</durationInSecs>"
)
_JSON_DATA_CENTER = Raw(json.encode({"@class": DATA_CENTER_CLASS, "name": "MyOwn"}))


class Instance(Struct, gc=False):
    """An executor. Its app is named as in Jobroll."""

    app: str
    address: str
    action: Action
    joined_at: int = 0
    metadata: Mapping[str, str] = {}


class Format(Protocol):
    """A reply comes in pieces, so that megabytes need not be copied before they are compressed."""

    media_type: str

    def applications(
        self, version: int, total: int, instances: Sequence[Instance]
    ) -> Iterator[bytes]:
        """`total` counts the whole registry, also in a delta."""

    def application(self, name: str, instances: Sequence[Instance]) -> Iterator[bytes]: ...


class Xml:
    media_type = "application/xml"

    def applications(
        self, version: int, total: int, instances: Sequence[Instance]
    ) -> Iterator[bytes]:
        yield (
            f"<applications><versions__delta>{version}</versions__delta>"
            f"<apps__hashcode>{_hashcode(total)}</apps__hashcode>"
        ).encode()
        for name, members in _by_app(instances):
            yield from self.application(name, members)
        yield b"</applications>"

    def application(self, name: str, instances: Sequence[Instance]) -> Iterator[bytes]:
        name = _text(name)
        yield f"<application><name>{name}</name>".encode()
        for instance in instances:
            yield _xml_instance(name, instance).encode()
        yield b"</application>"


class Json:
    media_type = "application/json"

    def applications(
        self, version: int, total: int, instances: Sequence[Instance]
    ) -> Iterator[bytes]:
        body = {
            "versions__delta": str(version),
            "apps__hashcode": _hashcode(total),
            "application": [self._app(name, members) for name, members in _by_app(instances)],
        }
        yield json.encode({"applications": body})

    def application(self, name: str, instances: Sequence[Instance]) -> Iterator[bytes]:
        yield json.encode({"application": self._app(name, instances)})

    def _app(self, name: str, instances: Sequence[Instance]) -> dict[str, object]:
        return {"name": name, "instance": [_json_instance(name, each) for each in instances]}


XML, JSON = Xml(), Json()


def _hashcode(total: int) -> str:
    """Each status with its count. A client whose copy counts otherwise fetches everything again."""
    return f"UP_{total}_" if total else ""


def _by_app(instances: Sequence[Instance]) -> list[tuple[str, list[Instance]]]:
    """Eureka's names are in upper case. The order within an app is kept."""
    apps = defaultdict(list)
    for instance in instances:
        apps[instance.app.upper()].append(instance)
    return sorted(apps.items())


def _endpoint(address: str) -> tuple[str, str, bool]:
    """The host, the port, and whether it takes TLS."""
    found = _ADDRESS.match(address)
    assert found
    secure, ipv6, host, port = found.groups()
    return ipv6 or host, port or ("443" if secure else "80"), bool(secure)


def _xml_instance(name: str, instance: Instance) -> str:
    app, address = _text(instance.app), _text(instance.address)
    host, port, secure = _endpoint(address)
    labels = ""
    for key, value in instance.metadata.items():
        tag = _tag(key)
        labels += f"<{tag}>{_text(value)}</{tag}>"
    return (
        f"<instance><instanceId>{app}@{address}</instanceId>"
        f"<hostName>{host}</hostName><app>{name}</app><ipAddr>{host}</ipAddr>"
        f"<status>{STATUSES[instance.action]}</status><overriddenstatus>UNKNOWN</overriddenstatus>"
        f'<port enabled="{FLAGS[not secure]}">{port}</port>'
        f'<securePort enabled="{FLAGS[secure]}">{port}</securePort>'
        "<countryId>1</countryId>"
        f'<dataCenterInfo class="{DATA_CENTER_CLASS}"><name>MyOwn</name></dataCenterInfo>'
        f"<leaseInfo>{_XML_LEASE_TERMS}"
        f"<registrationTimestamp>{instance.joined_at}</registrationTimestamp></leaseInfo>"
        f"{f'<metadata>{labels}</metadata>' if labels else _XML_NO_METADATA}"
        f"<homePageUrl>{address}</homePageUrl>"
        f"<vipAddress>{app}</vipAddress><secureVipAddress>{app}</secureVipAddress>"
        f"<actionType>{instance.action}</actionType></instance>"
    )


class _JsonPort(Struct, gc=False):
    number: int = field(name="$")
    enabled: str = field(name="@enabled")


class _JsonLease(Struct, rename="camel", gc=False):
    renewal_interval_in_secs: int
    duration_in_secs: int
    registration_timestamp: int


class _JsonInstance(Struct, rename="camel", gc=False):
    instance_id: str
    host_name: str
    app: str
    ip_addr: str
    status: str
    overridden_status: str
    port: _JsonPort
    secure_port: _JsonPort
    country_id: int
    data_center_info: Raw
    lease_info: _JsonLease
    metadata: Mapping[str, str]
    home_page_url: str
    vip_address: str
    secure_vip_address: str
    action_type: Action


def _json_instance(name: str, instance: Instance) -> _JsonInstance:
    host, port, secure = _endpoint(instance.address)
    return _JsonInstance(
        instance_id=f"{instance.app}@{instance.address}",
        host_name=host,
        app=name,
        ip_addr=host,
        status=STATUSES[instance.action],
        overridden_status="UNKNOWN",
        port=_JsonPort(int(port), FLAGS[not secure]),
        secure_port=_JsonPort(int(port), FLAGS[secure]),
        country_id=1,
        data_center_info=_JSON_DATA_CENTER,
        lease_info=_JsonLease(RENEWAL_SECONDS, LEASE_SECONDS, instance.joined_at),
        metadata=instance.metadata or {"@class": NO_METADATA_CLASS},
        home_page_url=instance.address,
        vip_address=instance.app,
        secure_vip_address=instance.app,
        action_type=instance.action,
    )


def _text(text: str) -> str:
    """XML has no way to write most control characters, and one would spoil the whole reply."""
    if text.isprintable() and not ("&" in text or "<" in text or ">" in text):
        return text  # Nearly all text, and this test is quicker than the pattern.
    return _UNSAFE_IN_TEXT.sub(_entity, text)


def _entity(found: re.Match[str]) -> str:
    return _ENTITIES.get(found[0], "\ufffd")


@lru_cache(maxsize=1024)
def _tag(key: str) -> str:
    """A metadata key is an element's name, so `my key` becomes `my_x0020_key`."""
    return _UNSAFE_IN_TAG.sub(lambda found: f"_x{ord(found[0]):04X}_", key) or "_"
