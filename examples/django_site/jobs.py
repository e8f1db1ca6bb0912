"""Handlers that use Django's ORM.

python -m django migrate --settings django_site.settings
jobroll worker django_site.jobs
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.db import close_old_connections
from django.utils import timezone

from jobroll_executor import Executor

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "django_site.settings")
django.setup()

from django.contrib.sessions.models import Session  # noqa: E402 - models need setup() first


@contextmanager
def like_a_request() -> Iterator[None]:
    """Drop stale database connections around each run, as Django does around each request."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


executor = Executor("site", context=like_a_request)


@executor.handler(cron="30 3 * * *")
def clear_sessions() -> str:
    count, _ = Session.objects.filter(expire_date__lt=timezone.now()).delete()
    return f"Deleted {count} expired sessions"
