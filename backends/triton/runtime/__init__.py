"""Load generated Python, and run it or compile it."""
