"""A daily pipeline: list the shops' sales files, parse each one, and add them up.

    jobroll worker examples/pipeline.py
    jobroll backfill sales/list_files 2027-01-01 2027-01-31 --parallel 4

On one day in thirty a file arrives cut short. Rerun its run, and that day's total follows.
The demo serves this very file, through a link.
"""

import os
import random
from datetime import date
from pathlib import Path

from jobroll_executor import Executor, Run

SHOPS = ["basel", "bern", "geneva", "zurich"]

executor = Executor("sales")


@executor.handler(cron="0 2 * * *", description="Finds the files of the day before.")
def list_files(run: Run) -> list[str]:
    day = (run.previous_scheduled_at or run.scheduled_at).date()
    return [f"{day}/{shop}.csv" for shop in SHOPS]


@executor.handler(map_over="list_files", concurrency=8, description="One run for each file.")
def parse(run: Run) -> int:
    rows = [line.split(",") for line in download(run.item).splitlines()]
    return sum(int(quantity) * int(cents) for quantity, cents in rows)


@executor.handler(after=["parse"], description="The day's sales, once every file is parsed.")
def total(run: Run) -> str:
    return f"CHF {sum(run.results['parse']) / 100:,.2f}"


def download(name: str) -> str:
    """Stands in for a file server. It makes the file up, and keeps a copy in SALES_FOLDER."""
    numbers = random.Random(name)
    text = "".join(f"{numbers.randint(1, 9)},{numbers.randint(100, 9999)}\n" for _ in range(20))
    copy = Path(os.environ.get("SALES_FOLDER", "sales"), name)
    is_bad_day = date.fromisoformat(copy.parent.name).toordinal() % 30 == 0
    if is_bad_day and copy.stem == "geneva" and not copy.exists():
        text = text.rpartition(",")[0]
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(text)
    return text
