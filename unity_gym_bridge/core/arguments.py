"""Checks for the arguments that users type."""

from __future__ import annotations

import numbers
from typing import Any, TypeVar

_Choice = TypeVar("_Choice", bound=str)


def check_choice(name: str, value: Any, *choices: _Choice) -> _Choice:
    """Return the choice that `value` spells, whatever its letter case and outer spaces."""
    for choice in choices:
        if isinstance(value, str) and value.strip().lower() == choice:
            return choice
    raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    """Refuse text, since "false" would count as true."""
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_seconds(name: str, value: Any) -> float:
    """Return a positive number of seconds. None means no limit, and gives infinity."""
    if value is None:
        return float("inf")
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds; got {value!r}.")
    if not float(value) > 0:
        raise ValueError(f"{name} must be more than 0 seconds; got {value}.")
    return float(value)
