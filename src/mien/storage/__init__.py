"""Persistence in SQLite or PostgreSQL. This is the only package that imports SQLAlchemy or contains SQL."""
