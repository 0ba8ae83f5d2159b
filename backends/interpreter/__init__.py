"""A NumPy interpreter for every dialect: the reference that compiled code is held to."""
