"""The passes and heuristics that only a CPU needs."""
