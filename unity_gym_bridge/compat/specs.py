"""Specs and actions, as mlagents-envs 1.1.0 has them."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from unity_gym_bridge.core import specs as core
from unity_gym_bridge.core.arrays import Array

AgentId = int
GroupId = int
BehaviorName = str


class _ActionTupleBase(ABC):
    """A value for each action of n agents. Unity's trainer keeps log probabilities in one."""

    def __init__(self, continuous: Array | None = None, discrete: Array | None = None) -> None:
        self._kinds: dict[str, Array] = {}
        if continuous is not None:
            self.add_continuous(continuous)
        if discrete is not None:
            self.add_discrete(discrete)

    @property
    def continuous(self) -> Array | None:
        return self._kinds.get("continuous")

    @property
    def discrete(self) -> Array | None:
        return self._kinds.get("discrete")

    @property
    @abstractmethod
    def discrete_dtype(self) -> type[Any]:
        """The type of the values in `discrete`."""

    def add_continuous(self, continuous: Array) -> None:
        self._kinds["continuous"] = np.asarray(continuous, np.float32)
        self._kinds.setdefault("discrete", np.zeros((len(continuous), 0), self.discrete_dtype))

    def add_discrete(self, discrete: Array) -> None:
        self._kinds["discrete"] = np.asarray(discrete, self.discrete_dtype)
        self._kinds.setdefault("continuous", np.zeros((len(discrete), 0), np.float32))


class ActionTuple(_ActionTupleBase):
    """The actions of n agents: float32 (n, size) and int32 (n, branches).

    Giving one kind makes the other (n, 0), unless it has been given too.
    """

    @property
    def discrete_dtype(self) -> type[np.int32]:
        return np.int32


class ActionSpec(NamedTuple):
    """The number of continuous values, and of choices in each discrete branch."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    def __str__(self) -> str:
        return f"Continuous: {self.continuous_size}, Discrete: {self.discrete_branches}"

    @property
    def discrete_size(self) -> int:
        return len(self.discrete_branches)

    def is_discrete(self) -> bool:
        return bool(self.discrete_branches) and not self.continuous_size

    def is_continuous(self) -> bool:
        return bool(self.continuous_size) and not self.discrete_branches

    def empty_action(self, n_agents: int) -> ActionTuple:
        sizes = self.continuous_size, self.discrete_size
        return ActionTuple(*(np.zeros((n_agents, size)) for size in sizes))

    def random_action(self, n_agents: int) -> ActionTuple:
        """Uniform actions from NumPy's global generator, so that `np.random.seed` decides them."""
        continuous = np.random.uniform(-1, 1, (n_agents, self.continuous_size))
        discrete = np.empty((n_agents, self.discrete_size), np.int32)
        for branch, choices in enumerate(self.discrete_branches):
            discrete[:, branch] = np.random.randint(choices, size=n_agents, dtype=np.int32)
        return ActionTuple(continuous, discrete)

    @staticmethod
    def create_continuous(continuous_size: int) -> ActionSpec:
        return ActionSpec(continuous_size, ())

    @staticmethod
    def create_discrete(discrete_branches: tuple[int, ...]) -> ActionSpec:
        return ActionSpec(0, discrete_branches)

    @staticmethod
    def create_hybrid(continuous_size: int, discrete_branches: tuple[int, ...]) -> ActionSpec:
        return ActionSpec(continuous_size, discrete_branches)


class DimensionProperty(enum.IntFlag):
    """What a network may assume about one axis of an observation."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(enum.Enum):
    """Unity's label for a sensor."""

    DEFAULT = 0
    GOAL_SIGNAL = 1


class ObservationSpec(NamedTuple):
    """One sensor. The shape of an image is (channel, height, width)."""

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...]
    observation_type: ObservationType
    name: str


class BehaviorSpec(NamedTuple):
    """The sensors and actions of a behavior."""

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec


class BehaviorMapping(Mapping[str, BehaviorSpec]):
    """A read-only view of the specs, by behavior name."""

    def __init__(self, specs: dict[str, BehaviorSpec]) -> None:
        self._specs = specs

    def __getitem__(self, behavior: str) -> BehaviorSpec:
        return self._specs[behavior]

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)


def convert_spec(spec: core.BehaviorSpec, channels_last: bool) -> BehaviorSpec:
    actions = ActionSpec(spec.actions.continuous_size, spec.actions.discrete_branches)
    return BehaviorSpec([_convert_sensor(s, channels_last) for s in spec.sensors], actions)


def _convert_sensor(sensor: core.SensorSpec, channels_last: bool) -> ObservationSpec:
    """The dimension properties are those that Unity's built-in sensors of this kind declare."""
    shape, properties = sensor.shape, [DimensionProperty.NONE] * len(sensor.shape)
    if len(shape) == 3 and channels_last:
        properties[:2] = [DimensionProperty.TRANSLATIONAL_EQUIVARIANCE] * 2
    elif len(shape) == 3:
        shape = (shape[2], *shape[:2])
        properties[1:] = [DimensionProperty.TRANSLATIONAL_EQUIVARIANCE] * 2
    elif sensor.variable_length:
        properties[0] = DimensionProperty.VARIABLE_SIZE
    return ObservationSpec(shape, tuple(properties), ObservationType(int(sensor.goal)), sensor.name)
