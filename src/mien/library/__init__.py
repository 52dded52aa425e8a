"""The faces in files and from cameras: indexing, labels, review, search, tags, retention and erasure."""
