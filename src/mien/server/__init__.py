"""The HTTP server: the JSON API, the CompreFace-compatible API and the web page."""
