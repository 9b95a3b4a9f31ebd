"""What deletion needs: each run's links to others and to files, and tombstones."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "triga_links",
        sql.Column("target", sql.String(40), primary_key=True),
        sql.Column("run_id", sql.String(40), primary_key=True),
        if_not_exists=True,
    )
    op.create_index("ix_triga_links_run_id", "triga_links", ["run_id"], if_not_exists=True)
    op.create_table(
        "triga_tombstones",
        sql.Column("id", sql.String(40), primary_key=True),
        sql.Column("owner", sql.String(32), primary_key=True),
        sql.Column("request", sql.String(40)),
        sql.Column("cleared_at", sql.DateTime(timezone=True)),
        if_not_exists=True,
    )
    op.create_index("ix_triga_tombstones_cleared_at", "triga_tombstones", ["cleared_at"], if_not_exists=True)
    op.create_table(
        "triga_unlinked",
        sql.Column("owner", sql.String(32), primary_key=True),
        sql.Column("run_id", sql.String(40), primary_key=True),
        if_not_exists=True,
    )
    # Their links are found later: some lie in the file store, and reading them would hold up the start.
    op.execute("DELETE FROM triga_unlinked")
    op.execute("INSERT INTO triga_unlinked (owner, run_id) SELECT owner, id FROM triga_runs")
