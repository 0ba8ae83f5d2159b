"""Facts about programs and nests. Nothing here changes the IR."""
