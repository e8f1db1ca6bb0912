"""The console's name for each field, choice and state, in the viewer's language."""

from flask import g
from flask_babel import gettext as _


def field_labels() -> dict[str, str]:
    """By the names of inputs, and by the names that refusals and the audit trail use."""
    return {
        "app": _("App"),
        "name": _("Name"),
        "handler": _("Handler"),
        "description": _("Description"),
        "enabled": _("Status"),
        "kind": _("Schedule"),
        "cron": _("Cron expression"),
        "every": _("Interval in seconds"),
        "at": _("Time"),
        "fixed_delay": _("Delay in seconds"),
        "timezone": _("Time zone"),
        "starts_at": _("Not before"),
        "ends_at": _("Not after"),
        "exclude_dates": _("Excluded dates"),
        "jitter": _("Jitter"),
        "params": _("Params"),
        "route": _("Route"),
        "shards": _("Shards"),
        "overlap": _("Overlap"),
        "misfire": _("Misfire"),
        "grace": _("Grace"),
        "timeout": _("Timeout"),
        "retries": _("Retries"),
        "retry_delay": _("Retry delay"),
        "retry_backoff": _("Backoff"),
        "priority": _("Priority"),
        "retry_lost": _("Retries if lost"),
        "concurrency": _("Concurrency"),
        "rate": _("Rate"),
        "pool": _("Pool"),
        "task": _("Kind"),
        "expect_start_within": _("Expect start within"),
        "map_over": _("Maps over"),
        "run_at": _("Start at"),
        "delay": _("Delay"),
        "expires": _("Expires after"),
        "key": _("Key"),
        "parallel": _("Due times at once"),
        "parents": _("Parents"),
        "parents_rule": _("Fire when"),
        "owner": _("Owner"),
        "notify": _("Alert channels"),
        "expect_success_within": _("Expect success within"),
        "retention_days": _("Keep runs for"),
        "keep_logs": _("Copy logs from XXL-JOB executors"),
        "after": _("Parents"),
        "after_any": _("Parents (any one)"),
        "scheduled_at": _("Scheduled for"),
        "address": _("Executor"),
        "start": _("From"),
        "since": _("From"),
        "end": _("To"),
        "until": _("To"),
        "language": _("Script language"),
        "source": _("Source"),
        "title": _("Title"),
        "addresses": _("Addresses"),
        "url": "URL",
        "password": _("Password"),
        "is_admin": _("Administrator"),
        "grants": _("Rights"),
    }


def field_choices() -> dict[str, dict[str, str]]:
    return {
        "route": {
            "round": _("Round robin"),
            "first": _("First executor"),
            "last": _("Last executor"),
            "random": _("Random"),
            "hash": _("Always the same executor"),
            "lfu": _("Least frequently used"),
            "lru": _("Least recently used"),
            "failover": _("First that answers"),
            "busyover": _("First that is idle"),
            "broadcast": _("Broadcast to all"),
        },
        "overlap": {
            "queue": _("Wait for it"),
            "skip": _("Skip the new fire"),
            "replace": _("Replace it"),
            "allow": _("Run both"),
        },
        "misfire": {"once": _("Run the newest"), "skip": _("Run none"), "all": _("Run all")},
        "parents_rule": {
            "after": _("All have succeeded"),
            "after_any": _("Any has succeeded"),
            "map_over": _("It has returned a list: one run for each item"),
        },
        "task": {"false": _("Job"), "true": _("Task, which code calls")},
        "enabled": {"true": _("Enabled"), "false": _("Paused")},
        "kind": {
            "cron": "Cron",
            "every": _("Interval"),
            "at": _("Once"),
            "fixed_delay": _("Fixed delay"),
            "none": _("None"),
        },
        "keep_logs": {"false": _("Only of runs that go wrong"), "true": _("Of every run")},
        "is_admin": {"true": _("Yes"), "false": _("No")},
        "grants": {"viewer": _("Viewer"), "operator": _("Operator"), "editor": _("Editor")},
    }


def state_names() -> dict[str, str]:
    """Kept for the request, since a list asks for each of its rows."""
    names: dict[str, str] = g.get("state_names") or {
        "succeeded": _("Succeeded"),
        "failed": _("Failed"),
        "timed_out": _("Timed out"),
        "lost": _("Lost"),
        "missed": _("Missed"),
        "skipped": _("Skipped"),
        "killed": _("Killed"),
        "queued": _("Queued"),
        "sending": _("Sending"),
        "running": _("Running"),
    }
    g.state_names = names
    return names
