"""Alembic's entry point. `database.connect` runs it on a connection that holds the ledger's lock."""

from alembic import context

from router_ml.ledger.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
