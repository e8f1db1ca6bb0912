"""Three nodes under load and random faults, checked against what executors really ran."""

import random
import shutil
import statistics
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import psutil

from bench.output import print_table, say
from harness.databases import SERVERS
from harness.faults.caller import Caller
from harness.faults.chaos import Chaos
from harness.faults.checker import check
from harness.faults.cluster import Cluster

APPS = ("ours", "theirs")
PERIOD = 5
# Memory is flat if it ends within this share of where it stood once warm.
GROWTH = 0.1


@click.command(help=__doc__)
@click.option("--database", type=click.Choice(list(SERVERS)), required=True)
@click.option("--fires", default=100_000, show_default=True, help="To execute, at least.")
@click.option("--faults", default=100, show_default=True, help="To inflict, at least.")
@click.option("--rate", default=450, show_default=True, help="Fires due each second.")
@click.option("--seed", type=int, help="For the choice of faults. By default, a new one.")
def main(database: str, fires: int, faults: int, rate: int, seed: int | None) -> None:
    seed = random.randrange(10**6) if seed is None else seed
    folder = Path(tempfile.mkdtemp(prefix="jobroll-soak-"))
    say(f"Seed {seed}. The logs and the journal are in {folder}, and stay there on a failure.")
    server = SERVERS[database](durable=True)
    with server, Cluster(folder, server, nodes=3, lease=15, sweep=2, heartbeat=1) as cluster:
        _load(cluster.start(), rate)
        # A node that kept being restarted would hide a leak.
        chaos = Chaos(cluster, seed, spared=cluster.nodes[0])
        with Caller(cluster) as caller:
            memory = _inflict_faults(cluster, chaos, fires, faults, pause=fires / rate / faults / 2)
        say("Repairing, and waiting for every run to end.")
        chaos.end()
        cluster.wait_for_progress(300)
        verdict = check(cluster.settle(300))

    quarter = max(len(memory) // 4, 1)
    warm, last = (statistics.median(part[:quarter]) for part in (memory[quarter:], memory[::-1]))
    samples = memory[:: -max(len(memory) // 10, 1)][::-1]
    rows = {
        "Fires due": f"{verdict.fires:,}",
        "Runs executed": f"{verdict.executed:,}",
        "Calls of tasks acknowledged": f"{caller.acknowledged:,}",
        "Faults": f"{chaos.inflicted.total()}",
        **{f"- {name}": f"{count}" for name, count in chaos.inflicted.most_common()},
        "Violations": f"{sum(map(len, verdict.violations.values()))}",
        "Permitted: lost in sending, and never ran": f"{verdict.lost_in_sending:,}",
        "Permitted: overlapped a lost run": f"{verdict.overlapped_lost:,}",
        "Lost with a killed executor": f"{verdict.lost_with_executor:,}",
        "Lost, until its result came": f"{verdict.lost_and_found:,}",
        "RSS of the node never killed, MB, over time": " ".join(f"{mb:.0f}" for mb in samples),
        "Its growth, second quarter to last": f"{last / warm - 1:+.1%}",
    }
    print_table([f"Soak on {database}, seed {seed}", ""], rows.items())
    if verdict.violations or last > warm * (1 + GROWTH):
        raise click.ClickException(verdict.summary() or "Memory is not flat.")
    shutil.rmtree(folder)


def _load(cluster: Cluster, rate: int) -> None:
    cluster.mixed_fleet()
    cluster.worker()
    for habit in "twice", "early":
        cluster.xxl_executor("theirs", habit)
    cluster.wait_for_executors()
    start = datetime.now(UTC).replace(microsecond=0)
    for app in APPS:
        for second in range(PERIOD):
            when = {"every": PERIOD, "starts_at": start + timedelta(seconds=second)}
            share = rate // len(APPS) // 3
            cluster.add_jobs(app, share, **when)
            cluster.add_jobs(app, share, **when, params="0.3", retries=1)
            cluster.add_jobs(app, share, **when, params="0.05", overlap="skip", route="random")


def _inflict_faults(
    cluster: Cluster, chaos: Chaos, fires: int, faults: int, pause: float
) -> list[float]:
    """Returns the spared node's memory after each turn."""
    memory: list[float] = []
    started, executed = time.monotonic(), 0
    while executed < fires or chaos.inflicted.total() < faults or len(memory) < 2:
        chaos.inflict()
        chaos.wait(pause)
        with suppress(psutil.NoSuchProcess):
            memory.append(sum(p.memory_info().rss for p in cluster.nodes[0].processes()) / 1e6)
        executed = len(cluster.journal.read("start"))
        if len(memory) % 20 == 0:
            seconds = time.monotonic() - started
            say(f"{seconds:.0f} s: {executed:,} runs, {chaos.inflicted.total()} faults")
    return memory


if __name__ == "__main__":
    main()
