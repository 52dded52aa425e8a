"""Passive liveness detection: whether a face in one camera's image is a person, or a print or a screen."""
