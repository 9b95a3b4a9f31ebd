"""Long-term memory: facts, their vectors, and receipts for the calls that changed them."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "triga_facts",
        sql.Column("id", sql.String(24), primary_key=True),
        sql.Column("tenant", sql.Text, nullable=False),
        sql.Column("user_id", sql.Text, nullable=False),
        sql.Column("digest", sql.String(32), nullable=False),
        sql.Column("text", sql.Text, nullable=False),
        sql.Column("run_id", sql.String(40), nullable=False),
        sql.Column("untrusted", sql.Text),
        sql.Column("created_at", sql.DateTime(timezone=True), nullable=False),
        sql.UniqueConstraint("tenant", "user_id", "digest", name="uq_triga_facts_owner_digest"),
        if_not_exists=True,
    )
    op.create_table(
        "triga_vectors",
        sql.Column("fact_id", sql.String(24), primary_key=True),
        sql.Column("embedder", sql.Text, primary_key=True),
        # Not pgvector's own type, so that a PostgreSQL without it can still be an archive.
        sql.Column(
            "vector", sql.LargeBinary().with_variant(sql.ARRAY(sql.REAL), "postgresql"), nullable=False
        ),
        if_not_exists=True,
    )
    op.create_table(
        "triga_receipts",
        sql.Column("key", sql.String(64), primary_key=True),
        sql.Column("fact_id", sql.String(24), nullable=False),
        sql.Column("at", sql.DateTime(timezone=True), nullable=False),
        if_not_exists=True,
    )
    op.create_index("ix_triga_receipts_at", "triga_receipts", ["at"], if_not_exists=True)
