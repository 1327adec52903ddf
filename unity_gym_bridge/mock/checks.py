"""Finds mistakes in a user's scene before they turn into puzzling messages."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.dialect import Dialect
from unity_gym_bridge.mock.scene import Scene


def check_scene(scene: Any) -> Dialect:
    """Return the scene's dialect, or raise `TypeError` or `ValueError`."""
    _check_instance(scene, Scene)
    if not (isinstance(scene.sleep_seconds, Real) and float(scene.sleep_seconds) >= 0):
        raise ValueError(f"sleep_seconds must be 0 or more; got {scene.sleep_seconds!r}.")
    for name in ("crash_at_step", "freeze_at_step", "nan_at_step", "misbehaving_seed"):
        if getattr(scene, name) is not None:
            check_whole(getattr(scene, name), 0, name)
    check_whole(scene.crash_exit_code, 0, "crash_exit_code")
    if scene.crash_exit_code > 255:
        raise ValueError(f"crash_exit_code must be 255 at most; got {scene.crash_exit_code}.")
    return Dialect(scene.protocol, scene.package)


def check_agent(agent: Any) -> None:
    """Raise `TypeError` or `ValueError` if an agent's settings are wrong."""
    _check_instance(agent, Agent)
    owner = type(agent).__name__
    if agent._lifecycle is not None:
        raise ValueError(
            f"This {owner} was added before. Make a new one for each add(), inside the scene's "
            "methods; enable() brings back one that was disabled."
        )
    for name in ("team", "group", "max_step", "decision_offset"):
        check_whole(getattr(agent, name), 0, f"{owner}.{name}")
    if agent.decision_period is not None:
        check_whole(agent.decision_period, 1, f"{owner}.decision_period (None for on demand)")
        if agent.decision_offset >= agent.decision_period:
            raise ValueError(
                f"{owner}.decision_offset is {agent.decision_offset}, but must be less than its "
                f"decision_period of {agent.decision_period}."
            )
    check_spec(getattr(agent, "spec", None), owner)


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


def _check_instance(value: Any, base: type) -> None:
    if isinstance(value, type) and issubclass(value, base):
        raise TypeError(f"Pass an instance, {value.__name__}(), not the class.")
    if not isinstance(value, base):
        raise TypeError(f"Expected a mock.{base.__name__}; got {value!r:.80}.")


def check_whole(value: Any, least: int, what: str) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{what} must be a whole number, {least} or more; got {value!r}.")
