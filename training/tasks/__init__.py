"""One training task per network: example generation and losses."""
