"""Batched simulation of degraded face images, on PyTorch's default device.

Images are (N, 3, H, W) RGB tensors in [0, 1] unless a docstring says otherwise. All sampling uses PyTorch's global
random generator, so a seed reproduces a batch only while the order of the sampling calls is unchanged.
"""
