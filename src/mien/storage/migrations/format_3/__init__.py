"""The steps of the migration to format 3, one module per module of `schema`."""
