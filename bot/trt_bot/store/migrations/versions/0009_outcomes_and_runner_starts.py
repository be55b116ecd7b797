"""What each job found, and when each runner process began."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("outcome", sa.String(20)))
    op.create_index("ix_jobs_since", "jobs", ["since"])
    op.add_column(
        "runners", sa.Column("started_at", sa.Double(), nullable=False, server_default="0")
    )
