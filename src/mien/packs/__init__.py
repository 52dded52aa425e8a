"""Model packs: a detector, an embedder and their licence, loaded by name, directory or file."""
