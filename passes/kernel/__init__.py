"""Tiling: from loop nests to kernels."""
