"""Which addresses the admin accepts, and which it will connect to."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from jobroll_admin.errors import Invalid
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.phrases import _
from jobroll_admin.text import clean_name

Networks = Sequence[IPv4Network | IPv6Network]

# Cloud metadata services outside the link-local ranges: Alibaba, Azure, Oracle, AWS, Google.
METADATA = [
    ip_network(text)
    for text in (
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "fd00:ec2::/32",
        "fd20:ce::254",
    )
]
NAT64 = IPv6Network("64:ff9b::/96")
HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?")


def clean_address(text: str, networks: Networks = ()) -> str:
    """An executor's address as it will be stored: the raw string is its identity."""
    address = clean_name(text, "The address")
    try:
        parts = urlsplit(address)
        host = parts.hostname or ""
        valid = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s?#\\]", address) or "@" in parts.netloc:
        raise Invalid(
            _("The address must look like http://10.0.0.5:9999/, with no user, query or space.")
        )
    ip = literal_ip(host)
    if ip is None and not HOST_NAME.fullmatch(host):
        raise Invalid(_("The address %(address)s has no valid host.", address=address))
    if ip and (reason := forbidden(ip, networks)):
        raise Invalid(
            _(
                "The address %(address)s is refused: %(cause)s.",
                address=address,
                cause=reason.phrase,
            )
        )
    return address


def literal_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def forbidden(ip: IPv4Address | IPv6Address, networks: Networks = ()) -> Reason | None:
    """Why the admin must not connect to this resolved address, if it must not."""
    if isinstance(ip, IPv6Address):
        ip = ip.ipv4_mapped or (IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip)
    if ip.is_link_local or any(ip in network for network in METADATA):
        return because("metadata_address", ip=str(ip))
    if ip.is_multicast or ip.is_unspecified:
        return because("not_one_host", ip=str(ip))
    if networks and not any(ip in network for network in networks):
        return because("outside_networks", ip=str(ip))
    return None
