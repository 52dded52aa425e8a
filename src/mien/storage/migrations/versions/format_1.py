"""Format 1, the base revision: people, enrolled faces and their crops."""

revision = "1"
down_revision = None
