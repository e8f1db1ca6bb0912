"""What only the XXL-JOB edge needs."""

from sqlalchemy import BigInteger

from jobroll_admin.db.tables.base import Millis, required, table

# Runs that went wrong on someone else's executor, and whose logs have yet to be fetched.
log_copies = table(
    "log_copies",
    required("run_id", BigInteger, primary_key=True, autoincrement=False),
    required("due_at", Millis, index=True),
)
