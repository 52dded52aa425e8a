"""Face alignment, embedding, templates and template aggregation."""
