"""`jobroll import-xxl` and `jobroll resume-imported`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobroll_admin.cli.common import config_option, open_context, require_extra
from jobroll_executor.cli.output import as_line, counted

if TYPE_CHECKING:
    from jobroll_admin.xxl.migration.plan import Plan

ZONE_QUESTION = "In which time zone does XXL-JOB's admin read cron (such as Asia/Shanghai)?"


@click.command("import-xxl")
@click.argument("mysql_url", envvar="JOBROLL_XXL_URL")
@click.option("--timezone", metavar="ZONE", help="The time zone of XXL-JOB's JVM.")
@click.option("--dry-run", is_flag=True, help="Report what would differ, and import nothing.")
@click.option("--strict", is_flag=True, help="Import nothing, and fail, if a row is left out.")
@config_option
def import_xxl(
    mysql_url: str, timezone: str | None, dry_run: bool, strict: bool, config: Path | None
) -> None:
    """Copy apps, jobs, scripts and users from XXL-JOB's database. Jobs arrive paused.

    MYSQL_URL is like mysql://user:password@host:3306/xxl_job, and may be given as
    JOBROLL_XXL_URL instead. That database is only read.
    """
    require_extra("mysql", "pymysql", "sqlalchemy")
    from rich.console import Console
    from rich.progress import Progress

    from jobroll_admin.access.principal import Principal
    from jobroll_admin.model.zones import find_zone
    from jobroll_admin.xxl.migration.apply import apply_plan
    from jobroll_admin.xxl.migration.plan import plan_import
    from jobroll_admin.xxl.migration.source import read_source

    source = read_source(mysql_url)
    zone = find_zone(timezone or _ask_for_zone()).key
    who = Principal("import-xxl", is_admin=True)
    with open_context(config) as ctx:
        plan = plan_import(ctx, who, source, zone)
        if strict and plan.report.refused:
            click.echo("\n".join(_report(plan)))
            rows = counted(len(plan.report.refused), "row")
            raise click.ClickException(f"Nothing was imported: {rows} would be left out.")
        if not dry_run:
            total = len(plan.jobs) + len(plan.users)
            with Progress(console=Console(stderr=True), disable=not total) as progress:
                task = progress.add_task("Importing", total=total)
                for count in apply_plan(ctx, who, plan):
                    progress.advance(task, count)
    url = ctx.db.url
    where = f"{url.database} on {url.host}" if url.host else str(url.database)
    click.echo("\n".join(_report(plan) + _summary(plan, where, dry_run=dry_run)))


@click.command("resume-imported")
@click.option("--app", help="Only this app's jobs.")
@config_option
def resume_imported(app: str | None, config: Path | None) -> None:
    """Resume the imported jobs that were running in XXL-JOB. Stop them there first."""
    with open_context(config) as ctx:
        from jobroll_admin.access.principal import Principal
        from jobroll_admin.xxl.migration import apply

        count = apply.resume_imported(ctx, Principal("import-xxl", is_admin=True), app)
    of_app = f" of the app {app}" if app else ""
    click.echo(
        f"Resumed {counted(count, 'job')}." if count else f"No job{of_app} is left to resume."
    )


def _ask_for_zone() -> str:
    try:
        return str(click.prompt(ZONE_QUESTION, prompt_suffix=" ", err=True))
    except click.Abort:
        raise click.UsageError(
            "Give --timezone: XXL-JOB's database does not say which time zone its cron is in."
        ) from None


def _report(plan: "Plan") -> list[str]:
    sections = dict(plan.report.notes)
    if plan.report.refused:
        sections["Left out. Correct these in XXL-JOB and import again:"] = plan.report.refused
    return [
        # The text comes from someone else's database, and goes to a terminal.
        as_line(line)
        for heading, subjects in sections.items()
        for line in (heading, *(f"  {subject}" for subject in subjects), "")
    ]


def _summary(plan: "Plan", where: str, *, dry_run: bool) -> list[str]:
    apps = sum(group.is_new for group in plan.groups)
    lines = [
        f"{'Would import' if dry_run else 'Imported'} {counted(len(plan.jobs), 'job')}, "
        f"{counted(apps, 'app')} and {counted(len(plan.users), 'user')} into {where}."
    ]
    if plan.imported_before:
        lines.append(f"Imported before: {counted(plan.imported_before, 'job')}.")
    if plan.report.refused:
        lines.append(f"Left out: {counted(len(plan.report.refused), 'row')}, listed above.")
    if dry_run:
        lines.append("This was a dry run: nothing was imported.")
    elif plan.to_resume:
        lines.append(
            f"The jobs are paused. Stop XXL-JOB, then resume the {plan.to_resume:,} "
            "that were in use with: jobroll resume-imported"
        )
    return lines
