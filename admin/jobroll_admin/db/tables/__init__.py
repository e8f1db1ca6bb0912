"""The declared schema, one module for each area. A test holds it equal to the migrations."""

from jobroll_admin.db.tables import access, alerts, cluster, jobs, registry, runs, xxl
from jobroll_admin.db.tables.base import metadata

__all__ = ["access", "alerts", "cluster", "jobs", "metadata", "registry", "runs", "xxl"]
