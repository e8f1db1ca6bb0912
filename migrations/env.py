"""Run by Alembic, on the connection that jobroll_admin.db.migrate has locked."""

from alembic import context

context.configure(**context.config.attributes)
with context.begin_transaction():
    context.run_migrations()
