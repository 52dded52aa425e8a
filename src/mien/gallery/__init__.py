"""Enrolled people and their faces: enrollment, search, identification and archives."""
