"""Remembers whether each run was accepted or declined, so that a resend changes nothing."""

from collections import OrderedDict
from typing import Literal

from jobroll_executor.wire import ANY_CLAIM, RunKey, Stop

# A resend follows within seconds. One executor takes several seconds to accept this many runs.
REMEMBERED = 100_000

Decision = Literal["accepted", "declined"]
"""The admin gets exactly one result for an accepted run, even if that only hands the run back."""


class SeenRuns:
    def __init__(self) -> None:
        self._decisions: OrderedDict[RunKey, Decision] = OrderedDict()

    def decision(self, key: RunKey) -> Decision | None:
        """What was decided about this run, or None if it is new."""
        return self._decisions.get(key) or self._decisions.get((key[0], ANY_CLAIM))

    def record(self, key: RunKey, decision: Decision) -> None:
        self._decisions[key] = decision
        if len(self._decisions) > REMEMBERED:
            self._decisions.popitem(last=False)

    def forbid(self, stops: list[Stop]) -> list[Stop]:
        """Make sure that these runs never start, should they arrive after their stop requests.

        Returns the requests that still need a result, because their run was never accepted.
        """
        accepted_ids = set()
        if any(stop.claim == ANY_CLAIM for stop in stops):
            accepted_ids = {key[0] for key, each in self._decisions.items() if each == "accepted"}
        unanswered = []
        for stop in stops:
            is_answered = stop.claim == ANY_CLAIM and stop.id in accepted_ids
            if not is_answered and self.decision(stop.key) != "accepted":
                self.record(stop.key, "accepted")
                unanswered.append(stop)
        return unanswered
