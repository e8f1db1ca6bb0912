"""The local copy of the registry: its hash, and the ways of picking from it."""

import re
from collections import Counter
from pathlib import Path

import msgspec

from jobroll_executor.digest import entry_digest, format_digest
from jobroll_executor.discovery.picker import Picker
from jobroll_executor.discovery.replica import Replica
from jobroll_executor.replies import Change, Delta, Listing

GUIDE = Path(__file__).parents[2] / "docs" / "discovery.md"
ADDRESSES = [f"http://10.0.0.{n}:9999/" for n in range(10)]


def test_the_documented_vector_has_the_hash_that_the_code_computes():
    vector = re.search(r"Test vector:\s*```json(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[1]
    changes = Replica().replace(msgspec.json.decode(vector, type=Listing))
    assert [change.app for change in changes] == ["billing", "search"]


def test_a_delta_that_would_not_give_the_admins_hash_changes_nothing():
    replica = Replica()
    other = format_digest(entry_digest("billing", ADDRESSES[1], {}))
    assert replica.apply(Delta(1, other, [Change("add", "billing", ADDRESSES[0])])) is None
    assert replica.apps == {}


def test_a_filtered_picker_follows_a_change_of_metadata():
    replica = Replica()
    in_europe = replica.picker("billing", {"zone": "eu"})
    for zone, expected in ("eu", ADDRESSES[:1]), ("us", []):
        change = Change("update", "billing", ADDRESSES[0], {"zone": zone})
        digest = format_digest(entry_digest("billing", change.address, change.metadata))
        replica.apply(Delta(1, digest, [change]))
        assert in_europe.addresses == expected


def test_keys_spread_over_all_and_a_removal_moves_only_its_own():
    picker, keys = Picker(ADDRESSES), [str(n) for n in range(5000)]
    before = {key: picker.for_key(key) for key in keys}
    assert all(300 < Counter(before.values())[address] < 700 for address in ADDRESSES)

    picker.remove(ADDRESSES[3])
    assert {before[key] for key in keys if picker.for_key(key) != before[key]} == {ADDRESSES[3]}

    picker.add(ADDRESSES[3])
    assert {key: picker.for_key(key) for key in keys} == before
