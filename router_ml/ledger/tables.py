"""The ledger's tables. Times are Unix seconds and money is US dollars.

`records.py` and `feedback.py` say what the columns mean. A change here needs a migration.
"""

from typing import Any

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, MetaData, Table, Text
from sqlalchemy.types import BigInteger, TypeEngine

metadata = MetaData()


def _required(kind: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


decisions = Table(
    "decisions",
    metadata,
    Column("replay_id", Text, primary_key=True),
    *_required(Double, "at", "cost", "latency_ms"),
    *_required(Text, "tenant", "user", "status", "arm"),
    *_optional(Text, "plan", "feature", "bundle_version", "conversation", "prompt"),
    *_optional(Text, "chosen_model", "chosen_tier", "chosen_column", "model", "tier", "column"),
    *_required(JSON, "reasons", "scores", "classes"),
    *_required(Boolean, "explored"),
    *_required(Integer, "attempts"),
    *_optional(Integer, "override_id"),
    *_required(BigInteger, "input_tokens", "output_tokens", "cached_tokens"),
    *_optional(Double, "propensity", "chosen_cost", "premium_cost"),
    Index("decisions_by_time", "at"),
    Index("decisions_by_caller", "tenant", "user", "at"),
    Index("decisions_by_conversation", "conversation", "at"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("replay_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    *_required(Double, "at", "cost", "latency_ms"),
    *_required(Text, "model", "status"),
    *_optional(Text, "tier"),
    *_required(BigInteger, "input_tokens", "output_tokens", "cached_tokens"),
    *_required(Boolean, "estimated"),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("idempotency_key", Text, primary_key=True),
    *_required(Double, "at"),
    *_required(Text, "digest", "replay_id", "target", "verdict", "source"),
    *_optional(Text, "target_ref", "reason"),
    *_optional(Double, "score"),
    *_required(JSON, "metadata"),
    Index("outcomes_by_replay", "replay_id"),
)

overrides = Table(
    "overrides",
    metadata,
    Column("id", Integer, primary_key=True),
    *_required(Double, "at"),
    *_required(Text, "tier", "reason"),
    *_optional(Double, "lifted_at"),
)

spending = Table(
    "spending",
    metadata,
    Column("account", Text, primary_key=True),
    *_required(Double, "spent"),
)

reservations = Table(
    "reservations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, primary_key=True),
    *_required(Double, "amount", "expires_at"),
)
