"""Fuzzing of our parsers. docs/limits.md says how to run it."""
