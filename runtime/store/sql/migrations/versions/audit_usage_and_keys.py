"""The audit, usage and API keys."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    required = ("source", "kind", "user_id", "tenant", "action", "outcome", "args", "hash")
    op.create_table(
        "triga_audit",
        sql.Column("seq", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("at", sql.BigInteger, nullable=False),
        sql.Column("ms", sql.BigInteger),
        *(sql.Column(name, sql.Text, nullable=False) for name in required),
        *(sql.Column(name, sql.Text) for name in ("reason", "agent", "run_id", "trace_id", "task", "call")),
        if_not_exists=True,
    )
    for column in ("source", "run_id", "action"):
        op.create_index(f"ix_triga_audit_{column}", "triga_audit", [column], if_not_exists=True)
    counts = ("model_calls", "input_tokens", "output_tokens", "estimated_calls")
    op.create_table(
        "triga_usage",
        sql.Column("id", sql.String(32), primary_key=True),
        sql.Column("day", sql.Date, nullable=False),
        *(sql.Column(name, sql.Text, nullable=False) for name in ("tenant", "label", "agent", "model")),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in counts),
        sql.Column("cost_usd", sql.Double, nullable=False),
        if_not_exists=True,
    )
    op.create_index("ix_triga_usage_day", "triga_usage", ["day"], if_not_exists=True)
    op.create_table(
        "triga_keys",
        sql.Column("id", sql.String(16), primary_key=True),
        sql.Column("digest", sql.String(64), nullable=False),
        sql.Column("facts", sql.Text, nullable=False),
        if_not_exists=True,
    )
