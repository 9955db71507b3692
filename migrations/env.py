"""Alembic's entry. The services pass their connection; the `alembic` command uses TFFARM_DATABASE_URL."""

import os

from alembic import context
from sqlalchemy import Connection

from tffarm.builds.database import connect
from tffarm.builds.models import Base


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with connect(os.environ["TFFARM_DATABASE_URL"]).begin() as own:
        run(own)
