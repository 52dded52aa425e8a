"""Compound operations that migrations share."""

from collections.abc import Mapping

import sqlalchemy as sql
from alembic import op


def rename_table(old_name: str, new_name: str, column_names: Mapping[str, str]) -> None:
    """Rename a table and its columns in place, without copying rows.

    Args:
        old_name, new_name: of the table. They are equal to rename only columns.
        column_names: maps old column names to new ones.
    """
    if old_name != new_name:
        op.rename_table(old_name, new_name)
    for old_column, new_column in column_names.items():
        op.alter_column(new_name, old_column, new_column_name=new_column)
    if op.get_bind().dialect.name == "postgresql":
        _rename_implicit_objects(new_name)


def replace_index(old_name: str, new_name: str, table: str, columns: list[str]) -> None:
    """Replace the index `old_name` by `new_name` on `columns` of `table`. SQLite cannot rename an index."""
    op.drop_index(old_name)
    op.create_index(new_name, table, columns)


def _rename_implicit_objects(table: str) -> None:
    """Give the constraints and the sequence of `table` the names that PostgreSQL gives them in a new database."""
    connection = op.get_bind()
    inspector = sql.inspect(connection)
    primary_key = inspector.get_pk_constraint(table)
    new_names = {primary_key["name"]: f"{table}_pkey"}
    for foreign_key in inspector.get_foreign_keys(table):
        new_names[foreign_key["name"]] = "_".join([table, *foreign_key["constrained_columns"], "fkey"])
    for constraint in inspector.get_unique_constraints(table):
        new_names[constraint["name"]] = "_".join([table, *constraint["column_names"], "key"])
    for old_name, new_name in new_names.items():
        if old_name not in (None, new_name):
            op.execute(f'ALTER TABLE {table} RENAME CONSTRAINT "{old_name}" TO {new_name}')

    for column in primary_key["constrained_columns"]:
        sequence = connection.scalar(sql.select(sql.func.pg_get_serial_sequence(table, column)))
        new_name = f"{table}_{column}_seq"
        if sequence and not sequence.endswith(f".{new_name}"):
            op.execute(f"ALTER SEQUENCE {sequence} RENAME TO {new_name}")
