"""The rewrite passes, one to a file and grouped by the level they start from, and the pipelines."""
