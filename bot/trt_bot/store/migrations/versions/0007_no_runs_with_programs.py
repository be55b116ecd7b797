"""Drops whether a run's config lists a .pt2 program, since every runner can check one."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    # Not in a batch: SQLite would make the table anew, and delete each run's jobs with the old one.
    op.drop_column("runs", "has_programs")
