"""Managing many jobs, through the API and the command line."""

from statistics import median

from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.options import Figures, Options
from bench.stubs import new_app
from bench.timing import seconds_for
from harness.databases import MariaDB
from harness.xxl_database import OldDatabase


async def bulk(admin: Jobroll, options: Options) -> Figures:
    app, copy = new_app(), new_app()
    jobs = [{"cron": f"0 {n % 60} {n // 60 % 24} 1 1 ?"} for n in range(options.size)]
    created = await seconds_for(admin.add_jobs(app, jobs))

    file = admin.folder / "jobs.yaml"

    async def export_under_another_name() -> None:
        file.write_text((await admin.cli("export")).replace(app, copy))

    label = f"{options.size:,} jobs"
    figures = {
        f"{label}: create through the API, s": created,
        f"{label}: export, s": await seconds_for(export_under_another_name()),
        f"{label}: apply, all new, s": await seconds_for(admin.cli("apply", str(file))),
        f"{label}: apply, unchanged, s": await seconds_for(admin.cli("apply", str(file))),
    }
    if not (await admin.api.call("GET", f"/jobs?app={copy}&limit=1"))["items"]:
        raise BenchError("jobroll apply created no jobs")
    return figures


async def import_xxl(admin: Jobroll, options: Options) -> Figures:
    with MariaDB() as server:
        old = OldDatabase(server.create_database())
        crons = (f"0 {n % 60} {n // 60 % 24} * * ?" for n in range(options.size))
        old.jobs(*({"id": id, "schedule_conf": cron} for id, cron in enumerate(crons, 1)))
        seconds = await seconds_for(admin.cli("import-xxl", old.url, "--timezone", "UTC"))
    await admin.api.call("GET", f"/jobs/{options.size}")
    return {f"{options.size:,} jobs: import from XXL-JOB, s": seconds}


async def cli(admin: Jobroll, options: Options) -> Figures:
    figures = {}
    for argument in ("--help", "executors"):
        times = [await seconds_for(admin.cli(argument)) for _ in range(5)]
        figures[f"jobroll {argument}, median ms"] = median(times) * 1000
    return figures
