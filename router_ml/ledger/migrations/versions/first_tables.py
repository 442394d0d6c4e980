"""Create the ledger."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **options) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "decisions",
        *_columns(sa.Text, "replay_id", primary_key=True),
        *_columns(sa.Double, "at cost latency_ms", nullable=False),
        *_columns(sa.Text, "tenant user status arm", nullable=False),
        *_columns(sa.Text, "plan feature bundle_version conversation prompt"),
        *_columns(sa.Text, "chosen_model chosen_tier chosen_column model tier column"),
        *_columns(sa.JSON, "reasons scores classes", nullable=False),
        *_columns(sa.Boolean, "explored", nullable=False),
        *_columns(sa.Integer, "attempts", nullable=False),
        *_columns(sa.Integer, "override_id"),
        *_columns(sa.BigInteger, "input_tokens output_tokens cached_tokens", nullable=False),
        *_columns(sa.Double, "propensity chosen_cost premium_cost"),
        sa.Index("decisions_by_time", "at"),
        sa.Index("decisions_by_caller", "tenant", "user", "at"),
        sa.Index("decisions_by_conversation", "conversation", "at"),
    )
    op.create_table(
        "attempts",
        *_columns(sa.Text, "replay_id", primary_key=True),
        *_columns(sa.Integer, "number", primary_key=True, autoincrement=False),
        *_columns(sa.Double, "at cost latency_ms", nullable=False),
        *_columns(sa.Text, "model status", nullable=False),
        *_columns(sa.Text, "tier"),
        *_columns(sa.BigInteger, "input_tokens output_tokens cached_tokens", nullable=False),
        *_columns(sa.Boolean, "estimated", nullable=False),
    )
    op.create_table(
        "outcomes",
        *_columns(sa.Text, "tenant idempotency_key", primary_key=True),
        *_columns(sa.Double, "at", nullable=False),
        *_columns(sa.Text, "digest replay_id target verdict source", nullable=False),
        *_columns(sa.Text, "target_ref reason"),
        *_columns(sa.Double, "score"),
        *_columns(sa.JSON, "metadata", nullable=False),
        sa.Index("outcomes_by_replay", "replay_id"),
    )
    op.create_table(
        "overrides",
        *_columns(sa.Integer, "id", primary_key=True),
        *_columns(sa.Double, "at", nullable=False),
        *_columns(sa.Text, "tier reason", nullable=False),
        *_columns(sa.Double, "lifted_at"),
    )
    op.create_table(
        "spending",
        *_columns(sa.Text, "account", primary_key=True),
        *_columns(sa.Double, "spent", nullable=False),
    )
    op.create_table(
        "reservations",
        *_columns(sa.Text, "id account", primary_key=True),
        *_columns(sa.Double, "amount expires_at", nullable=False),
    )
