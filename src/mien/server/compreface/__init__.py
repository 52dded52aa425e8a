"""The REST API of CompreFace 1.2, implemented on a Mien gallery."""
