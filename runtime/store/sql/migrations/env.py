"""Alembic runs this file, on the connection that the archive lends it."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
