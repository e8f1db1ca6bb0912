"""Measure what each kind of failure costs, beside its target."""

import click

from bench.failures.scenarios import SCENARIOS, Row
from bench.failures.stage import Stage
from bench.output import print_table, say
from harness.databases import SERVERS


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--database", type=click.Choice(list(SERVERS)), default="mariadb", show_default=True)
@click.option("--scale", default=1.0, help="Shorten every time by this factor, to try it out.")
def main(names: tuple[str, ...], database: str, scale: float) -> None:
    rows: list[Row] = []
    with SERVERS[database](durable=True) as server:
        for name in names or SCENARIOS:
            say(name)
            with Stage(server, scale) as stage:
                rows += SCENARIOS[name](stage)
    cells = [(*row[:-1], "yes" if row.met else "NO") for row in rows]
    print_table(["Scenario", f"Jobroll on {database}", "Target", "Met"], cells)
    if not all(row.met for row in rows):
        raise SystemExit(1)


main(prog_name="python -m bench.failures")
