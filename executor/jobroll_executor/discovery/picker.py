"""Picks from a set of addresses: in turn, at random, or by key on a consistent-hash ring."""

import bisect
import hashlib
import random
import struct
from collections.abc import Iterable

# Points on the ring for each address. Shares of the keys then vary by about an eighth.
POINTS = 64
_POINTS = struct.Struct(f">{POINTS}Q")


class Picker:
    def __init__(self, addresses: Iterable[str]) -> None:
        self.addresses = sorted(addresses)
        # Many clients start together, and should not all begin with the same executor.
        self._turn = random.getrandbits(32)
        # Built by the first pick by key, and from then on changed in place.
        self._ring: list[int] = []
        self._owners: dict[int, str] = {}

    def add(self, address: str) -> None:
        bisect.insort(self.addresses, address)
        if self._ring:
            for point in _points(address):
                bisect.insort(self._ring, point)
                self._owners[point] = address

    def remove(self, address: str) -> None:
        del self.addresses[bisect.bisect_left(self.addresses, address)]
        if self._ring:
            for point in _points(address):
                del self._ring[bisect.bisect_left(self._ring, point)]
                del self._owners[point]

    def next_in_turn(self) -> str:
        self._turn += 1
        return self.addresses[self._turn % len(self.addresses)]

    def at_random(self) -> str:
        return random.choice(self.addresses)

    def for_key(self, key: str) -> str:
        if not self._ring:
            self._owners = {point: owner for owner in self.addresses for point in _points(owner)}
            self._ring = sorted(self._owners)
        point = int.from_bytes(hashlib.shake_128(key.encode(errors="replace")).digest(8))
        return self._owners[self._ring[bisect.bisect_left(self._ring, point) % len(self._ring)]]


def _points(address: str) -> tuple[int, ...]:
    return _POINTS.unpack(hashlib.shake_128(address.encode()).digest(_POINTS.size))
