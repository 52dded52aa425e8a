"""Face anonymization in images and videos."""
