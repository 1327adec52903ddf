"""Specs, step results, actions and errors. Needs NumPy only."""
