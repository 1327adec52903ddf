"""Spaces, and the thin views that put a pool behind a standard interface."""
