"""Gradient-free searches and solves on raw tensors, registered as `torch.ops.geomrecon.*`.

Each has a portable body in PyTorch, and a tuned body for the CPU in a `*_numba` module that
loads on first use.
"""
