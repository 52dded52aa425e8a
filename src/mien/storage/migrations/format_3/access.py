"""The tables of API keys and of the audit log, which are new in format 3."""

import sqlalchemy as sql
from alembic import op


def upgrade() -> None:
    """Create the empty tables."""
    op.create_table(
        "mien_api_keys",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("name", sql.Text, nullable=False, unique=True),
        sql.Column("secret_hash", sql.Text, nullable=False, unique=True),
        sql.Column("scopes", sql.Text, nullable=False),
        sql.Column("creation_time", sql.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "mien_audit_entries",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("time", sql.Double, nullable=False),
        sql.Column("actor", sql.Text, nullable=False),
        sql.Column("action", sql.Text, nullable=False),
    )
    entry_reference = sql.ForeignKey("mien_audit_entries.id", ondelete="CASCADE")
    person_reference = sql.ForeignKey("mien_people.id", ondelete="CASCADE")
    op.create_table(
        "mien_audit_people",
        sql.Column("entry_id", sql.Integer, entry_reference, primary_key=True),
        sql.Column("person_id", sql.Integer, person_reference, primary_key=True, index=True),
    )
