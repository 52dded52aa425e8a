"""Scripts that produce the shipped weights and tables. See docs/model-card.md."""
