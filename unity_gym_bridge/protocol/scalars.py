"""Checks that a user's number fits the float32 or int32 in which Unity receives it."""

from __future__ import annotations

from numbers import Real
from typing import Any

from unity_gym_bridge.core.arrays import FLOAT32_MAX

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def check_float32(value: Any, what: str) -> float:
    """Return `value` as a finite float, or raise `TypeError` or `ValueError` about `what`."""
    number = _as_number(value, what)
    # NaN fails this comparison too.
    if not abs(number) <= FLOAT32_MAX:
        raise ValueError(f"{what} must be a finite number that fits float32; got {value!r}.")
    return float(number)


def check_int32(value: Any, what: str, minimum: int = INT32_MIN) -> int:
    """Return `value` as an int, or raise `TypeError` or `ValueError` about `what`."""
    number = _as_number(value, what)
    if not minimum <= number <= INT32_MAX or number != int(number):
        raise ValueError(
            f"{what} must be a whole number from {minimum} to {INT32_MAX}; got {value!r}."
        )
    return int(number)


def _as_number(value: Any, what: str) -> Any:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, Real):
        raise TypeError(f"{what} must be a number; got {value!r:.80}.")
    return number
