"""The steps of a schedule, one to a file, and the tree of loops that they work on."""
