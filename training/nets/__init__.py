"""PyTorch definitions of the networks. Each takes (N, 3, H, W) RGB in [0, 1]."""
