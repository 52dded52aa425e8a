"""Image restoration for viewing: low-light enhancement, frontalization and inpainting of occluded faces."""
