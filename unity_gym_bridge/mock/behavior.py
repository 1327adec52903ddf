"""Queues one behavior's entries for Python, and hands Python's actions to its agents."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Protocol

from unity_gym_bridge.core.errors import ProtocolError
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.mock.dialect import Dialect
from unity_gym_bridge.mock.launch import Launch, ReceivedAction
from unity_gym_bridge.mock.observations import SensorWriter
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire


class Recipient(Protocol):
    """An agent that sends entries and receives actions."""

    agent_id: int
    ended: bool
    action: tuple[tuple[float, ...], tuple[int, ...]]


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
        self.queued: list[tuple[Recipient, wire.AgentInfo]] = []
        self.announced = False
        self._dialect = dialect
        self._fills_old_fields = "hybrid_actions" not in capabilities
        # Actions carry no id: they go to these by position. None stands for a terminal entry.
        self._waiting: list[Recipient | None] = []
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
        """Return the queued entries, and remember which agents now wait for an action."""
        queued, self.queued = self.queued, []
        if shuffler is not None:
            queued = _shuffled(queued, shuffler)
        for agent, entry in queued:
            if not entry.done:
                self._waiting.append(agent)
            elif not self._dialect.lasting_ids:
                self._waiting.append(None)
        return [entry for _, entry in queued]

    def deliver(self, actions: Sequence[wire.AgentAction], launch: Launch) -> None:
        """Give each waiting agent its action. If there are none, the agents act with zeros."""
        waiting, self._waiting = self._waiting, []
        if 0 < len(actions) < len(waiting):
            raise ProtocolError(
                f"Unity throws: {self.name} needs {len(waiting)} actions, but got {len(actions)}."
            )
        no_continuous, no_discrete = self.zero_action
        for agent, action in zip(waiting, actions, strict=False):
            if agent is None or agent.ended:
                continue
            if self._dialect.hybrid_actions:
                continuous = self._fit(action.continuous_actions, no_continuous)
                discrete = self._fit(action.discrete_actions, no_discrete)
            else:
                continuous = self._fit(action.vector_actions, no_continuous)
                discrete = tuple(map(int, self._fit(action.vector_actions, no_discrete)))
            agent.action = (continuous, discrete)
            launch.actions.append(ReceivedAction(self.name, agent.agent_id, continuous, discrete))

    def _fit(self, values: Sequence[Any], zeros: tuple[Any, ...]) -> tuple[Any, ...]:
        if not zeros or not values:
            return zeros
        if len(values) < len(zeros):
            raise ProtocolError(
                f"Unity throws: {self.name} has {self.spec.actions}, but got {list(values)}."
            )
        return tuple(values[: len(zeros)])


def _shuffled(
    queued: list[tuple[Recipient, wire.AgentInfo]], shuffler: random.Random
) -> list[tuple[Recipient, wire.AgentInfo]]:
    """A random order in which each agent's own entries still follow each other in time."""
    latest_first = defaultdict(list)
    for agent, entry in reversed(queued):
        latest_first[agent].append(entry)
    owners = [agent for agent, _ in queued]
    shuffler.shuffle(owners)
    return [(owner, latest_first[owner].pop()) for owner in owners]
