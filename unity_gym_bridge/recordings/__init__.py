"""Stored traffic: recordings of runs, their playback, and Unity's `.demo` files."""
