"""How late this process has sent runs, until that is added to the cluster's totals."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from jobroll_admin.runs.records import Run

BOUNDS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000, 3_600_000)
BUCKETS = (*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf")
SUM = "sum"
LABELS = (*BUCKETS, SUM)


class Lateness:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._apps: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(LABELS))

    def observe(self, sent: Iterable[Run], now: int) -> None:
        """The dispatcher calls this for each batch, so it touches nothing but memory."""
        with self._lock:
            for run in sent:
                # Any other is being sent again or stopped, and has been counted.
                if run.state == "sending":
                    late, counts = now - run.due_at, self._apps[run.app]
                    counts[bisect_left(BOUNDS_MS, late)] += 1
                    counts[-1] += late

    def take(self) -> Counter[tuple[str, str]]:
        """By app and label, all that was observed since the last call."""
        with self._lock:
            taken = self._apps.copy()
            self._apps.clear()
        return Counter(
            {
                (app, label): count
                for app, counts in taken.items()
                for label, count in zip(LABELS, counts, strict=True)
                if count > 0
            }
        )


# Like the registry of a Prometheus client, there is one for the process.
LATENESS = Lateness()
