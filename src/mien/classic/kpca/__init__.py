"""Kang, Kim and Park: restoration of occluded faces by kernel PCA."""

from mien.classic.kpca.kernel import KernelPca

__all__ = ["KernelPca"]
