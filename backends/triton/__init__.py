"""The Triton backend: a module as self-contained Python, and the means to run it."""
