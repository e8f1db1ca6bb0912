"""The declared schema, one module for each area. A test holds it equal to the migrations."""

from jobroll_admin.db.tables import cluster, jobs, registry, runs, xxl
from jobroll_admin.db.tables.base import metadata

__all__ = ["cluster", "jobs", "metadata", "registry", "runs", "xxl"]
