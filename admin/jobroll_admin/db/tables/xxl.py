"""What only the XXL-JOB edge needs."""

from sqlalchemy import BigInteger, Boolean, String

from jobroll_admin.db.tables.base import Millis, Name, required, table

# Runs that went wrong on someone else's executor, and whose logs have yet to be fetched.
log_copies = table(
    "log_copies",
    required("run_id", BigInteger, primary_key=True, autoincrement=False),
    required("due_at", Millis, index=True),
)

# Jobs that came from XXL-JOB's database. A row outlives its job, so none is imported twice.
imported_jobs = table(
    "imported_jobs",
    required("job_id", BigInteger, primary_key=True, autoincrement=False),
    # When it was created there, which tells it from another database's job of the same id.
    required("origin", Name),
    # A hash of its definition there, as of the import.
    required("digest", String(32)),
    # It was running there, and has not been resumed here yet.
    required("to_resume", Boolean),
)
