from ipaddress import ip_address, ip_network

import pytest

from jobroll_admin.errors import Invalid
from jobroll_admin.registry.addresses import clean_address, forbidden


@pytest.mark.parametrize(
    "address",
    ["http://10.0.0.5:9999/", "https://a-b.example.com/xxl", "HTTP://Host_1:1", "http://[::1]:80/"],
)
def test_an_address_is_kept_as_typed_but_for_spaces_around_it(address):
    assert clean_address(f" {address}\r\n") == address


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.5:9999",
        "ftp://host/",
        "http://",
        "http://user:secret@host/",
        "http://host:99999/",
        "http://host:port/",
        "http://a b/",
        "http://a..b/",
        "http://[::1/",
        "http://host/?x",
        "http://host/\0",
        "http://host/" + "x" * 250,
    ],
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(Invalid, match="address"):
        clean_address(address)


@pytest.mark.parametrize(
    "ip",
    [
        "169.254.169.254",
        "::ffff:169.254.1.1",
        "64:ff9b::a9fe:a9fe",
        "fe80::1",
        "fd00:ec2::254",
        "100.100.100.200",
        "0.0.0.0",
    ],
)
def test_link_local_and_metadata_addresses_are_forbidden_whatever_the_networks(ip):
    assert forbidden(ip_address(ip), [ip_network("0.0.0.0/0"), ip_network("::/0")])


def test_executor_networks_limit_the_rest():
    networks = [ip_network("10.0.0.0/8")]
    assert forbidden(ip_address("192.168.0.1")) is None
    assert forbidden(ip_address("::ffff:10.1.2.3"), networks) is None
    assert "outside executor_networks" in str(forbidden(ip_address("192.168.0.1"), networks))
