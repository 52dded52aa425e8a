"""Noh, Hong and Ko: frontalization with a cylindrical head model, and eigenfaces of the frontalized crops."""
