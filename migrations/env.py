"""Run by Alembic, on the connection that jobroll_admin.db.migrate has locked."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="jobroll_version",
)
with context.begin_transaction():
    context.run_migrations()
