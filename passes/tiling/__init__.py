"""The lowering from scheduled nests to kernels, which CPUs and GPUs share."""
