"""Passes that only the Triton pipeline has: tiling for a GPU, and what refines its kernels and their launches."""
