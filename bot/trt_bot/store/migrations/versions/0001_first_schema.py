"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "chores",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("done_up_to", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_chores"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("guid", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("subject_id", INTEGER, nullable=True),
        sa.Column("handled_at", sa.Double(), nullable=True),
        sa.Column("crashes", INTEGER, server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sa.UniqueConstraint("guid", name="uq_deliveries_guid"),
    )
    op.create_index(
        "ix_deliveries_handled_at_subject_id", "deliveries", ["handled_at", "subject_id"]
    )
    op.create_table(
        "repositories",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("installation_id", INTEGER, nullable=False),
        sa.Column("full_name", sa.Text(), nullable=False),
        sa.Column("clone_url", sa.Text(), nullable=False),
        sa.Column("private", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_repositories"),
    )
    op.create_table(
        "runner_tokens",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_runner_tokens"),
        sa.UniqueConstraint("digest", name="uq_runner_tokens_digest"),
    )
    op.create_table(
        "runners",
        sa.Column("token_name", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("token_name", "name", name="pk_runners"),
    )
    op.create_table(
        "subjects",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("repository_id", INTEGER, nullable=False),
        sa.Column("kind", sa.String(20), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("version", INTEGER, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("failures", INTEGER, nullable=False),
        sa.Column("comment_shown", sa.Text(), nullable=True),
        sa.Column("has_suggestions", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["repository_id"], ["repositories.id"], name="fk_subjects_repository_id"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_subjects"),
        sa.UniqueConstraint(
            "repository_id", "kind", "key", name="uq_subjects_repository_id_kind_key"
        ),
    )
    op.create_index("ix_subjects_due_at", "subjects", ["due_at"])
    op.create_table(
        "runs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("subject_id", INTEGER, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("head_sha", sa.Text(), nullable=False),
        sa.Column("base_sha", sa.Text(), nullable=True),
        sa.Column("base_ref", sa.Text(), nullable=False),
        sa.Column("from_fork", sa.Boolean(), nullable=False),
        sa.Column("approved_by", sa.Text(), nullable=True),
        sa.Column("asked", sa.Boolean(), nullable=False),
        sa.Column("config_changed", sa.Boolean(), nullable=False),
        sa.Column("selection_json", sa.JSON(), nullable=False),
        sa.Column("current", sa.Boolean(), nullable=False),
        sa.Column("patches", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(["subject_id"], ["subjects.id"], name="fk_runs_subject_id"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_created_at", "runs", ["created_at"])
    op.create_index("ix_runs_head_sha", "runs", ["head_sha"])
    op.create_index("ix_runs_subject_id_id", "runs", ["subject_id", "id"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run_id", INTEGER, nullable=False),
        sa.Column("position", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("target_json", sa.JSON(), nullable=False),
        sa.Column("state", sa.String(20), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("attempts", INTEGER, nullable=False),
        sa.Column("attempt", sa.Text(), nullable=True),
        sa.Column("runner", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("page_key", sa.Text(), nullable=False),
        sa.Column("check_id", INTEGER, nullable=True),
        sa.Column("check_shown", sa.Text(), nullable=True),
        sa.Column("packed_report", sa.LargeBinary(), nullable=True),
        sa.Column("packed_log", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_jobs_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("page_key", name="uq_jobs_page_key"),
    )
    op.create_index("ix_jobs_run_id", "jobs", ["run_id"])
    op.create_index("ix_jobs_state_due_at", "jobs", ["state", "due_at"])
