"""Elementwise functions and reductions: one definition of each, shared by every level and backend."""
