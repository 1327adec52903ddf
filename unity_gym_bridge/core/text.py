"""Keeps what a player wrote from acting on the terminal that shows it."""

from __future__ import annotations


def printable(text: str) -> str:
    """One line that a terminal only displays: control characters are spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """The same for any number of lines."""
    return "\n".join(map(printable, text.expandtabs().split("\n")))
