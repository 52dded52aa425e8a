"""Fitting the appearance models of `mien.classic.aam` to the faces that an engine detects."""
