"""The camera service: configuration, motion detection, visits, reporting and retention."""
