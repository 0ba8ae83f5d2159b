"""Backends print or run IR as it stands. Every decision has been taken by a pass."""
