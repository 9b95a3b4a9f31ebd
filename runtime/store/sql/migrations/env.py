"""Alembic runs this file, on the connection that the archive gives it."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
