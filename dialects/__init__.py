"""The IR: ops, types, verifiers and the index algebra. Nothing here imports the rest of Toroid."""
