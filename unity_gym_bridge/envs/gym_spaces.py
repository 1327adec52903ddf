"""Gymnasium's spaces as those of the old `gym`."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from gymnasium import spaces

from unity_gym_bridge.core.extras import needs_extra


def to_gym_space(space: spaces.Space[Any]) -> Any:
    with needs_extra("gym"):
        import gym
    if isinstance(space, spaces.Box):
        return gym.spaces.Box(space.low, space.high, space.shape, space.dtype)
    if isinstance(space, spaces.Discrete):
        return gym.spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return gym.spaces.MultiDiscrete(space.nvec)
    if isinstance(space, spaces.Tuple):
        return gym.spaces.Tuple([to_gym_space(part) for part in space.spaces])
    assert isinstance(space, spaces.Dict)
    return gym.spaces.Dict(OrderedDict((key, to_gym_space(part)) for key, part in space.items()))
