"""Modules in and out: text, weights, and the verifier that guards the way in."""
