"""The spaces of each behavior under one view's options."""

from __future__ import annotations

from typing import NamedTuple

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.envs.actions import ActionFormat, action_format
from unity_gym_bridge.envs.observations import ObservationFormat


class Format(NamedTuple):
    observations: ObservationFormat
    actions: ActionFormat

    def batch_mask(self, allowed: Array | None) -> Array | None:
        return None if allowed is None else self.actions.batch_mask(allowed)


class Formats:
    """Makes each behavior's format once, so that its spaces stay the same objects."""

    def __init__(self, *, flatten_actions: bool, float_images: bool) -> None:
        self._flatten_actions, self._float_images = flatten_actions, float_images
        self._made: dict[str, Format] = {}

    def of(self, behavior: str, spec: BehaviorSpec) -> Format:
        if behavior not in self._made:
            self._made[behavior] = Format(
                ObservationFormat(spec.sensors, float_images=self._float_images),
                action_format(spec.actions, flatten=self._flatten_actions),
            )
        return self._made[behavior]
