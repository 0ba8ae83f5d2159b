"""Passes on whole tensors, and their lowering to loop nests."""
