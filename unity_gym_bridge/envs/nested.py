"""Batches that are an array, a dict of arrays, or None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


def each(function: Callable[..., Any], batch: Any, *more: Any) -> Any:
    """Apply a function to each array of these batches, which have the same structure."""
    if isinstance(batch, Mapping):
        return {key: function(batch[key], *(other[key] for other in more)) for key in batch}
    return None if batch is None else function(batch, *more)


def take(batch: Any, rows: Any) -> Any:
    """A copy of a row or of several, which does not keep the batch alive."""
    return each(lambda array: np.array(array[rows]), batch)


def put(batch: Any, rows: Any, values: Any) -> None:
    each(lambda array, new: array.__setitem__(rows, new), batch, values)


def stack(rows: Sequence[Any]) -> Any:
    return each(lambda *arrays: np.array(arrays), *rows)


def zeros(space: spaces.Space[Any], *batch: int) -> Any:
    parts = space.spaces if isinstance(space, spaces.Dict) else space
    return each(lambda part: np.zeros((*batch, *part.shape), part.dtype), parts)


def as_action_batch(actions: Any, space: spaces.Space[Any], rows: int) -> Any:
    """Actions that have passed their checks, in exactly the space's form."""
    if isinstance(space, spaces.Dict) and isinstance(actions, tuple):
        actions = dict(zip(space, actions, strict=True))
    elif isinstance(actions, Mapping) and not isinstance(space, spaces.Dict):
        actions = actions["continuous" if isinstance(space, spaces.Box) else "discrete"]
    parts = space.spaces if isinstance(space, spaces.Dict) else space
    return each(
        lambda part, given: np.asarray(given, part.dtype).reshape(rows, *part.shape), parts, actions
    )
