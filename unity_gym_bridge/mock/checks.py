"""Checks on the values that a user's scene and agents declare."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec


def check_spec(spec: Any, owner: str) -> None:
    if not (
        isinstance(spec, BehaviorSpec)
        and isinstance(spec.actions, ActionSpec)
        and all(isinstance(sensor, SensorSpec) for sensor in spec.sensors)
    ):
        raise TypeError(
            f'{owner} needs a spec such as BehaviorSpec([SensorSpec("position", (2,))], '
            f"ActionSpec(continuous_size=1)); got {spec!r}."
        )
    check_whole(spec.actions.continuous_size, 0, f"{owner}'s continuous_size")
    for size in spec.actions.discrete_branches:
        check_whole(size, 1, f"The size of each of {owner}'s discrete branches")
    for sensor in spec.sensors:
        where = f"{owner}'s sensor {sensor}"
        rank = len(sensor.shape)
        if not 1 <= rank <= 3:
            raise ValueError(f"{where} must have 1, 2 or 3 dimensions.")
        if sensor.compressed and rank != 3:
            raise ValueError(f"{where} is compressed, so it must be (height, width, channel).")
        if sensor.variable_length and rank != 2:
            raise ValueError(f"{where} has variable length, so it must be (most rows, features).")
        for size in sensor.shape:
            check_whole(size, int(sensor.compressed), f"Each dimension of {where}")


def check_instance(value: Any, base: type) -> None:
    if isinstance(value, type) and issubclass(value, base):
        raise TypeError(f"Pass an instance, {value.__name__}(), not the class.")
    if not isinstance(value, base):
        raise TypeError(f"Expected a mock.{base.__name__}; got {value!r:.80}.")


def check_whole(value: Any, least: int, what: str) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{what} must be a whole number, {least} or more; got {value!r}.")
