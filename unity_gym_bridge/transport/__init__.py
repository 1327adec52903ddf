"""Moves bytes to and from a player."""
