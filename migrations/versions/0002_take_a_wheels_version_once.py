"""Let only one build take a wheel's version. Earlier wheels need no value: a new one is held against their plans."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("builds", sa.Column("wheel_version", sa.Text(), nullable=True))
    condition = sa.text("state IN ('queued', 'running', 'succeeded') AND wheel_version IS NOT NULL")
    op.create_index(
        op.f("ix_builds_wheel_version"),
        "builds",
        ["wheel_version"],
        unique=True,
        sqlite_where=condition,
        postgresql_where=condition,
    )
