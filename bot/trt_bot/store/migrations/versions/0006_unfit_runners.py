"""Why a runner can take no job, and so why a job waits."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("obstacle", sa.Text()))
    op.execute("UPDATE runners SET labels = '[]' WHERE labels IS NULL")
    with op.batch_alter_table("runners") as runners:
        runners.alter_column("labels", nullable=False)
        runners.add_column(sa.Column("protocol", INTEGER, nullable=False, server_default="0"))
        runners.add_column(sa.Column("sandbox_problem", sa.Text()))
