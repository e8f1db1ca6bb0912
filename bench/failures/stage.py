"""The cluster that a scenario is played on."""

import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness.databases import Server
from harness.faults.cluster import Cluster


class Stage(ExitStack):
    """A scenario's cluster. `scale` shortens its times, the admin's settings included."""

    def __init__(self, server: Server, scale: float) -> None:
        super().__init__()
        self._server, self.scale = server, scale

    def cluster(self, nodes: int = 1) -> Cluster:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="jobroll-failures-")))
        lease, beat = 90 * self.scale, 30 * self.scale
        made = Cluster(folder, self._server, nodes=nodes, lease=lease, sweep=beat, heartbeat=beat)
        return self.enter_context(made).start()

    def seconds(self, full: int) -> int:
        return max(round(full * self.scale), 2)

    def add_daily_jobs(self, cluster: Cluster, app: str, count: int, seconds: int) -> None:
        """Due evenly over `seconds`. Returns as the first falls due."""
        start = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
        for second in range(seconds):
            at = start + timedelta(seconds=second)
            cluster.add_jobs(app, count // seconds, every=86400, starts_at=at)
        time.sleep(max(start.timestamp() - time.time(), 0))
