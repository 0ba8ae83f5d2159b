"""PyTorch in: from FX graphs of ATen operators to the graph dialect."""
