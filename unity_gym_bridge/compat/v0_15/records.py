"""Specs and results, as mlagents-envs 0.15 has them, and the older `BrainInfo`."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from unity_gym_bridge.core.arrays import Array

AgentId = int
AgentGroup = str


class ActionType(enum.Enum):
    """The one kind of action that a group has."""

    DISCRETE = 0
    CONTINUOUS = 1


class AgentGroupSpec(NamedTuple):
    """A behavior. `action_shape` is the continuous size, or the tuple of branch sizes."""

    observation_shapes: list[tuple[int, ...]]
    action_type: ActionType
    action_shape: Any

    def is_action_discrete(self) -> bool:
        return self.action_type is ActionType.DISCRETE

    def is_action_continuous(self) -> bool:
        return self.action_type is ActionType.CONTINUOUS

    @property
    def action_size(self) -> int:
        return len(self.action_shape) if self.is_action_discrete() else int(self.action_shape)

    @property
    def discrete_action_branches(self) -> tuple[int, ...] | None:
        return self.action_shape if self.is_action_discrete() else None

    def create_empty_action(self, n_agents: int) -> Array:
        dtype = np.int32 if self.is_action_discrete() else np.float32
        return np.zeros((n_agents, self.action_size), dtype)


class StepResult(NamedTuple):
    """One row of a `BatchedStepResult`."""

    obs: list[Array]
    reward: float
    done: bool
    max_step: bool
    agent_id: int
    action_mask: list[Array] | None


@dataclass(eq=False)
class BatchedStepResult:
    """A group's entries, done ones included. In `action_mask`, true is forbidden.

    Builds after 0.15 can send one id twice, done and then live. Look-ups give the live row.
    """

    obs: list[Array]
    reward: Array
    done: Array
    max_step: Array
    agent_id: Array
    action_mask: list[Array] | None

    @cached_property
    def agent_id_to_index(self) -> dict[int, int]:
        return {agent_id: row for row, agent_id in enumerate(self.agent_id)}

    def n_agents(self) -> int:
        return len(self.agent_id)

    def contains_agent(self, agent_id: int) -> bool:
        return agent_id in self.agent_id_to_index

    def get_agent_step_result(self, agent_id: int) -> StepResult:
        if not self.contains_agent(agent_id):
            raise IndexError(f"Agent {agent_id} is not in this step, which has {self.agent_id}.")
        row = self.agent_id_to_index[agent_id]
        obs = [sensor[row] for sensor in self.obs]
        mask = None if self.action_mask is None else [branch[row] for branch in self.action_mask]
        return StepResult(obs, self.reward[row], self.done[row], self.max_step[row], agent_id, mask)

    @staticmethod
    def empty(spec: AgentGroupSpec) -> BatchedStepResult:
        obs: list[Array] = [np.zeros((0, *shape), np.float32) for shape in spec.observation_shapes]
        reward, done, max_step, ids = (np.zeros(0, t) for t in ("f4", "?", "?", "i4"))
        return BatchedStepResult(obs, reward, done, max_step, ids, None)


@dataclass(eq=False)
class BrainInfo:
    """The older record. In `action_masks`, branches are joined and 1 is allowed."""

    visual_observations: list[Array]
    vector_observations: Array
    rewards: list[float]
    agents: list[str]
    local_done: list[bool]
    max_reached: list[bool]
    action_masks: Array


def step_result_to_brain_info(
    step_result: BatchedStepResult, group_spec: AgentGroupSpec, agent_id_prefix: Any = None
) -> BrainInfo:
    """Convert a result. Agents are named "7", or with a prefix "$prefix-7"."""
    n = step_result.n_agents()
    vectors = [
        obs.reshape(n, np.prod(obs.shape[1:], dtype=int))
        for obs in step_result.obs
        if obs.ndim != 4
    ]
    allowed = np.ones((n, int(np.sum(group_spec.action_shape))), np.float32)
    if step_result.action_mask is not None and group_spec.is_action_discrete():
        allowed -= np.hstack(step_result.action_mask)
    prefix = "" if agent_id_prefix is None else f"${agent_id_prefix}-"
    return BrainInfo(
        visual_observations=[obs for obs in step_result.obs if obs.ndim == 4],
        vector_observations=np.hstack([np.zeros((n, 0), np.float32), *vectors]),
        rewards=list(step_result.reward),
        agents=[f"{prefix}{agent_id}" for agent_id in step_result.agent_id],
        local_done=list(step_result.done),
        max_reached=list(step_result.max_step),
        action_masks=allowed,
    )
