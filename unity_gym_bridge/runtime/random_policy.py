"""Random allowed actions, for looking at a scene."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from unity_gym_bridge.core.actions import Actions, random_actions
from unity_gym_bridge.core.arrays import BoolArray, IntArray
from unity_gym_bridge.runtime.options import Settings
from unity_gym_bridge.runtime.roster import Roster


class RandomPolicy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _rng(self) -> np.random.Generator:
        # Not before the first action, as a playback brings its own seed.
        return np.random.default_rng(self._settings.seed)

    def __call__(self, roster: Roster, slots: IntArray, first: BoolArray | None = None) -> Actions:
        allowed = None if roster.allowed is None else roster.allowed[slots]
        return random_actions(roster.spec.actions, len(slots), allowed, self._rng)
