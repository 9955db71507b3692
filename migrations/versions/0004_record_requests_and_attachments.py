"""Record the request of each build and submission, and a build's attachments. Earlier rows have neither."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("builds", sa.Column("request", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("builds", sa.Column("attachments", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("submissions", sa.Column("request", sa.JSON(none_as_null=True), nullable=True))
