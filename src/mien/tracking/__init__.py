"""Face tracking and identification across video frames."""
