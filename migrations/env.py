"""Alembic's entry. The services pass their connection; the `alembic` command uses TFFARM_DATABASE_URL."""

import os
from typing import Literal

from alembic import context
from sqlalchemy import Connection

from tffarm.farm.db.database import connect
from tffarm.farm.db.models import Base, Utc


def _render(kind: str, item: object, autogen: object) -> str | Literal[False]:
    """Write a column's type as plain SQLAlchemy, since a migration must not depend on the models, which change."""
    return "sa.DateTime(timezone=True)" if isinstance(item, Utc) else False


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True, render_item=_render)
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with connect(os.environ["TFFARM_DATABASE_URL"]).begin() as own:
        run(own)
