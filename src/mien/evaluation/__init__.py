"""Error rates and score calibration from a user's labelled images."""
