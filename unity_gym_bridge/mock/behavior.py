"""One behavior's entries on their way out, and its actions on their way in."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from unity_gym_bridge.core.errors import ProtocolError
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.mock.dialect import Dialect
from unity_gym_bridge.mock.launch import Launch, ReceivedAction
from unity_gym_bridge.mock.observations import SensorWriter
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire

if TYPE_CHECKING:
    from unity_gym_bridge.mock.lifecycle import Lifecycle


class Behavior:
    """What the agents of one behavior and team share."""

    def __init__(
        self, name: str, spec: BehaviorSpec, dialect: Dialect, capabilities: Collection[str]
    ) -> None:
        self.name = name
        self.spec = spec
        self.writers = [SensorWriter(sensor, dialect, capabilities) for sensor in spec.sensors]
        size, branches = spec.actions.continuous_size, spec.actions.discrete_branches
        self.zero_action = ((0.0,) * size, (0,) * len(branches))
        self.queued: list[tuple[Lifecycle, wire.AgentInfo]] = []
        self.announced = False
        self._dialect = dialect
        self._fills_old_fields = "hybrid_actions" not in capabilities
        # Actions carry no id: they go to these by position. None stands for a terminal entry.
        self._waiting: list[Lifecycle | None] = []
        dialect.check_actions(name, spec.actions)
        if size and branches and self._fills_old_fields:
            raise ProtocolError(f"Unity throws: {name} needs the capability hybrid_actions.")

    def brain_parameters(self) -> wire.BrainParameters:
        size, branches = self.spec.actions.continuous_size, self.spec.actions.discrete_branches
        parameters = wire.BrainParameters(brain_name=self.name, is_training=True)
        if self._dialect.hybrid_actions:
            parameters.action_spec.num_continuous_actions = size
            parameters.action_spec.num_discrete_actions = len(branches)
            parameters.action_spec.discrete_branch_sizes.extend(branches)
        if self._fills_old_fields:
            parameters.vector_action_size.extend([size] if size else branches)
            parameters.vector_action_space_type = int(size > 0)
        return parameters

    def take_entries(self, shuffler: random.Random | None) -> list[wire.AgentInfo]:
        """Empty the queue, and note who now waits for an action."""
        queued, self.queued = self.queued, []
        if shuffler is not None:
            queued = _shuffled(queued, shuffler)
        for lifecycle, entry in queued:
            if not entry.done:
                self._waiting.append(lifecycle)
            elif not self._dialect.lasting_ids:
                self._waiting.append(None)
        return [entry for _, entry in queued]

    def deliver(self, actions: Sequence[wire.AgentAction], launch: Launch) -> None:
        """Hand out one answer's actions. Without any, those who wait keep their zeros."""
        waiting, self._waiting = self._waiting, []
        if 0 < len(actions) < len(waiting):
            raise ProtocolError(
                f"Unity throws: {self.name} needs {len(waiting)} actions, but got {len(actions)}."
            )
        no_continuous, no_discrete = self.zero_action
        for lifecycle, action in zip(waiting, actions, strict=False):
            if lifecycle is None or lifecycle.ended:
                continue
            if self._dialect.hybrid_actions:
                continuous = self._fit(action.continuous_actions, no_continuous)
                discrete = self._fit(action.discrete_actions, no_discrete)
            else:
                continuous = self._fit(action.vector_actions, no_continuous)
                discrete = tuple(map(int, self._fit(action.vector_actions, no_discrete)))
            lifecycle.action = (continuous, discrete)
            launch.actions.append(
                ReceivedAction(self.name, lifecycle.agent_id, continuous, discrete)
            )

    def _fit(self, values: Sequence[Any], zeros: tuple[Any, ...]) -> tuple[Any, ...]:
        if not zeros or not values:
            return zeros
        if len(values) < len(zeros):
            raise ProtocolError(
                f"Unity throws: {self.name} has {self.spec.actions}, but got {list(values)}."
            )
        return tuple(values[: len(zeros)])


def _shuffled(
    queued: list[tuple[Lifecycle, wire.AgentInfo]], shuffler: random.Random
) -> list[tuple[Lifecycle, wire.AgentInfo]]:
    """A random order in which each agent's own entries still follow each other in time."""
    latest_first = defaultdict(list)
    for lifecycle, entry in reversed(queued):
        latest_first[lifecycle].append(entry)
    owners = [lifecycle for lifecycle, _ in queued]
    shuffler.shuffle(owners)
    return [(owner, latest_first[owner].pop()) for owner in owners]
