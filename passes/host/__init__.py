"""Passes that give values memory."""
