"""Boxes, transforms, head pose, warping and mesh rasterization, on plain arrays."""
