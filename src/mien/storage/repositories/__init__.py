"""The queries, one module per subject. Repositories hold no policy, and return plain records."""
