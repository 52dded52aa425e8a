"""Clustering of face templates by identity. These are pure functions, which do not touch the database."""
