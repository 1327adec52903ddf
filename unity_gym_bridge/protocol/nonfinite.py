"""What happens when Unity sends NaN or infinity."""

from __future__ import annotations

from typing import Literal

import numpy as np

from unity_gym_bridge.core.arrays import Array, IntArray
from unity_gym_bridge.core.errors import NonFiniteError, Notices


class FiniteGuard:
    """Raises `NonFiniteError` at NaN or infinity, replaces them with 0, or keeps them.

    Infinity becomes 0 as well, since the largest float32 would overflow in any network.
    """

    def __init__(
        self, mode: Literal["raise", "replace", "keep"] = "raise", notices: Notices | None = None
    ) -> None:
        if mode not in ("raise", "replace", "keep"):
            raise ValueError(f'nonfinite must be "raise", "replace" or "keep"; got {mode!r}.')
        self._mode = mode
        self._notices = notices or Notices()

    def check(self, values: Array, agent_ids: IntArray, behavior: str, what: str) -> None:
        """Check `values`, which have one row per agent id. Replacements are made in place."""
        if self._mode == "keep":
            return
        finite = np.isfinite(values)
        if np.count_nonzero(finite) == finite.size:  # far quicker than all() on a small array
            return
        first = np.unravel_index(np.argmin(finite), values.shape)
        place = f" at index {[int(index) for index in first[1:]]}" if values.ndim > 1 else ""
        found = (
            f"Agent {agent_ids[first[0]]} of behavior {behavior!r} sent {values[first]} in "
            f"{what}{place}."
        )
        if self._mode == "raise":
            raise NonFiniteError(
                f"{found} Look for a division by zero or unstable physics in the game, or pass "
                'nonfinite="replace" to read such values as 0, or "keep" if they are meant.'
            )
        values[~finite] = 0
        self._notices.warn_once(
            "nonfinite", f"{found} This and any later NaN or infinity is replaced with 0."
        )
