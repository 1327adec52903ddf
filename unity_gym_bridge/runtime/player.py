"""`connect`: one player, decoded but not sanitized."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import ResetNeeded

from unity_gym_bridge.core.actions import Actions, check_actions
from unity_gym_bridge.core.errors import UnityError
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.core.step_result import BatchedStepResult
from unity_gym_bridge.protocol.parameters import check_parameters
from unity_gym_bridge.protocol.statistics import Stat, Statistics
from unity_gym_bridge.runtime import registry
from unity_gym_bridge.runtime.builds import resolve_build
from unity_gym_bridge.runtime.checks import KnownBehaviors
from unity_gym_bridge.runtime.link import PlayerLink, Stage
from unity_gym_bridge.runtime.options import SEED_RANGE, Parameters, PlayerOptions, Settings

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


def connect(build: Any, **options: Unpack[PlayerOptions]) -> UnityPlayer:
    """Launch a build and shake hands, for access to what Unity sends, message by message.

    Example:
        >>> with connect("mock:line") as unity:
        ...     results = unity.reset()
        ...     results = unity.step({"Line?team=0": [1]})
    """
    return UnityPlayer(build, **options)


class UnityPlayer:
    """A connected player. Agents are known by Unity's ids, in Unity's order."""

    def __init__(self, build: Any, **options: Unpack[PlayerOptions]) -> None:
        settings = Settings(options)
        if settings.max_restarts:
            raise ValueError("connect() cannot restart a player. Use max_restarts with a view.")
        (side_channels,) = settings.side_channels(1)
        self._build = source = resolve_build(build, settings)
        self._known = KnownBehaviors(source, settings)
        self._admitted: set[str] = set()
        self._float_images = settings.float_images
        self._stats = Statistics()
        self._parameters = dict(settings.parameters)
        self._asking: dict[str, int] | None = None
        with ExitStack() as unless_connected:
            unless_connected.callback(source.close)
            self._link = PlayerLink(
                source,
                settings,
                index=0,
                seed=settings.seed % SEED_RANGE,
                parameters=self._parameters,
                side_channels=side_channels,
                stats=self._stats,
            )
            unless_connected.callback(self._link.close)
            self._wait()
            unless_connected.pop_all()
        registry.register(self, repr(build))

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        """Every behavior seen so far. Unity names none before the first reset."""
        return MappingProxyType(self._known.specs)

    @property
    def communication_version(self) -> str:
        return self._link.connection.communication_version

    @property
    def package_version(self) -> str:
        """The version of the build's ML-Agents package; empty for API-14."""
        return self._link.connection.package_version

    @property
    def capabilities(self) -> Mapping[str, bool]:
        """What the player says that it supports. All false before protocol 1.0.0."""
        return MappingProxyType(self._link.connection.capabilities)

    @property
    def parameters(self) -> Parameters:
        """The environment parameters set so far."""
        return MappingProxyType(self._parameters)

    def set_parameters(self, values: Parameters) -> None:
        """Send environment parameters with the next `reset` or `step`."""
        checked = check_parameters(values)
        self._link.connection.set_parameters(checked)
        self._parameters.update(checked)

    def pop_stats(self) -> dict[str, Stat | str]:
        """The statistics that the game has recorded since the last call."""
        return self._stats.pop()

    def reset(self) -> dict[str, BatchedStepResult]:
        """Restart every agent, and return the next message, with a result for each behavior."""
        self._require_open()
        self._asking = None
        self._wait()  # an interrupted step may still be under way
        self._link.request_reset()
        return self._receive()

    def step(self, actions: Mapping[str, Any]) -> dict[str, BatchedStepResult]:
        """Answer the last message and return the next.

        Args:
            actions: For each behavior that asked, one row per entry that is not done, in the
                order of its `decisions`. Hybrid actions are `{"continuous": ..., "discrete": ...}`.
        """
        self._require_open()
        if self._asking is None:
            raise ResetNeeded("Call reset() before step(), and again after an error.")
        checked = self._check(actions, self._asking)
        self._asking = None
        self._link.request_step(checked)
        return self._receive()

    def close(self) -> None:
        """End the player. Closing again does nothing."""
        self._link.close()
        self._build.close()
        registry.unregister(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._link.stage is Stage.CLOSED:
            raise UnityError("This player is closed. Call connect() for a new one.")

    def _check(self, actions: Mapping[str, Any], asking: dict[str, int]) -> dict[str, Actions]:
        if not isinstance(actions, Mapping):
            raise TypeError(
                f"step takes a dict of actions by behavior name, with the keys {list(asking)}; "
                f"got {type(actions).__name__}. Nothing was sent."
            )
        for name in actions.keys() - self._known.specs.keys():
            raise ValueError(
                f"There is no behavior {name!r}; this player has {list(self._known.specs)}. "
                "Nothing was sent."
            )
        for name in asking.keys() - actions.keys():
            raise ValueError(
                f"{asking[name]} agents of {name!r} asked for a decision, but got no action. "
                "Nothing was sent."
            )
        checked = {
            name: check_actions(self._known.specs[name].actions, given, (asking.get(name, 0),))
            for name, given in actions.items()
        }
        return {name: checked[name] for name in asking}

    def _wait(self) -> dict[str, BatchedStepResult]:
        results = None
        while self._link.stage is not Stage.PAUSED:
            results = self._link.poll(math.inf)
        return results or {}

    def _receive(self) -> dict[str, BatchedStepResult]:
        results = self._wait()
        for name in sorted(results.keys() - self._admitted):
            self._known.admit(name, self._link.connection.behavior_specs[name], results[name], 0)
            self._admitted.add(name)
        counts = {name: int(np.count_nonzero(~result.done)) for name, result in results.items()}
        self._asking = {name: count for name, count in counts.items() if count}
        return {
            name: results[name] if name in results else self._empty(spec)
            for name, spec in self._known.specs.items()
        }

    def _empty(self, spec: BehaviorSpec) -> BatchedStepResult:
        return BatchedStepResult.empty(spec, float_images=self._float_images)
