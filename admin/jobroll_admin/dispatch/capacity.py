"""How much more each executor can take, kept up to date as one transaction claims runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from sqlalchemy import Connection, select

from jobroll_admin.db.sets import among, fetch_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs, slot_counts
from jobroll_admin.delivery.health import Availability
from jobroll_admin.model.records import ACTIVE
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.unit_of_work import Demand

SLOTS = select(
    slot_counts.c.boot, slot_counts.c.taken, slot_counts.c.ahead, slot_counts.c.full_until
).where(among(slot_counts.c.app, name="apps"))
RUNNING_HANDLERS = select(runs.c.address, jobs.c.handler).where(
    among(runs.c.app, name="apps"),
    among(runs.c.state, ACTIVE),
    among(runs.c.address, name="addresses"),
    jobs.c.id == runs.c.job_id,
)


class Room:
    """How many more runs one executor can take."""

    __slots__ = ("ahead", "is_window", "now")

    def __init__(self, now: int, ahead: int = 0, *, is_window: bool = False) -> None:
        self.now = now
        """Its free slots, which is negative if runs have been sent ahead."""
        self.ahead = ahead
        """How many runs it wants beyond its slots."""
        self.is_window = is_window
        """It does not say what slots it has, so `now` is only the room in this node's window."""

    def left(self, may_go_ahead: bool) -> int:
        return self.now + self.ahead if may_go_ahead else self.now


class Capacity:
    """Slots are counted across the cluster, and read without a lock.

    Two nodes may thus count the same free slot. The executor then declines one of their runs.
    """

    def __init__(
        self, availability: Availability, room_in_window: Callable[[Member], int], now: int
    ) -> None:
        self.availability = availability
        self.handlers: defaultdict[str, set[str]] = defaultdict(set)
        """For executors that run a handler once at a time, those that they are running."""
        self._room_in_window = room_in_window
        self._now = now
        self._slots: dict[str | None, tuple[int, ...]] = {}
        self._rooms: dict[tuple[str, str], Room] = {}

    def load(self, conn: Connection, apps: Collection[str], counted: Collection[str]) -> None:
        """Of these apps, the `counted` ones have executors of Jobroll's own."""
        if counted:
            self._slots = {row[0]: row[1:] for row in fetch_rows(conn, SLOTS, apps=counted)}
        if addresses := self.availability.one_per_handler:
            found = conn.execute(RUNNING_HANDLERS, {"apps": apps, "addresses": addresses})
            for address, handler in found:
                self.handlers[address].add(handler)

    def adjust(self, taken: Mapping[tuple[str, str], int], demand: dict[str, Demand]) -> None:
        """Add what this transaction has changed.

        If it writes any executor's demand it writes that of all, so the others' are filled in.
        """
        for boot, (_, *wanted) in self._slots.items() if demand else ():
            demand.setdefault(boot or "", Demand(*wanted))
        for (_, boot), count in taken.items():
            stored, *wanted = self._slots.get(boot, (0, 0, 0))
            self._slots[boot] = (stored + count, *demand.get(boot, wanted))

    def room(self, member: Member) -> Room:
        key = member.app, member.address
        if (room := self._rooms.get(key)) is None:
            room = self._rooms[key] = self._measure(member)
        return room

    def _measure(self, member: Member) -> Room:
        taken, ahead, full_until = self._slots.get(member.details.boot, (0, 0, 0))
        if member.address in self.availability.full or full_until > self._now:
            return Room(0)
        if member.details.slots:
            return Room(member.details.slots - taken, ahead)
        return Room(self._room_in_window(member), is_window=True)
