"""Find the pass that changes a result."""
