"""The score model with its fitting and calibration files, decision thresholds, and rank fusion."""
