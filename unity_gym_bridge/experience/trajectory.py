"""One agent's consecutive transitions, and the buffer that gathers them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.envs.nested import stack, take


@dataclass(frozen=True, eq=False)
class Trajectory:
    """n transitions of one agent: a whole episode, or a fragment of one.

    Attributes:
        behavior: The agent's behavior.
        slot: As in the pool.
        player: The index of its player.
        observations: n + 1. The last is the episode's final one, or the one to bootstrap from.
        action_masks: int8 (n + 1, choices) with 1 for allowed; None without discrete actions.
            After an end, everything is allowed.
        actions: n, in the action space.
        rewards: (n,).
        group_rewards: (n,). They are in `rewards` too with `group_reward="add"`.
        extras: Whatever else the policy returned, n rows each.
        memory: What the policy was given with the first observation; None without memory.
        previous_action: The action before the first; zeros at an episode's start.
        first: Whether it begins its episode.
        terminated: Whether the episode came to its own end here. Bootstrap unless it did.
        truncated: Whether the episode was cut short here. With neither, a later fragment goes on.
        restarted: Whether it was cut short by the loss of its player. The action that was
            outstanding then is left out, so such a fragment alone can have n = 0.
        initial_reward: What came with the first decision, if `first`.
        episode_return: The episode's so far: earlier fragments and initial reward included.
        episode_length: Likewise, in transitions.
        label: The task under which the episode began, or None.
    """

    behavior: str
    slot: int
    player: int
    observations: Any = field(repr=False)
    action_masks: Array | None = field(repr=False)
    actions: Any = field(repr=False)
    rewards: Array = field(repr=False)
    group_rewards: Array = field(repr=False)
    extras: dict[str, Array] = field(repr=False)
    memory: Array | None = field(repr=False)
    previous_action: Any = field(repr=False)
    first: bool
    terminated: bool
    truncated: bool
    restarted: bool
    initial_reward: float
    episode_return: float
    episode_length: int
    label: Hashable

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Choice(NamedTuple):
    """What the policy made of one observation."""

    action: Any
    extras: dict[str, Array]
    memory: Array | None  # for the next decision


class Life:
    """The part of a running episode that has not been handed out yet."""

    def __init__(
        self,
        behavior: str,
        slot: int,
        player: int,
        label: Hashable,
        initial_reward: float,
        before: Choice,
    ) -> None:
        self.behavior, self.slot, self.player, self.label = behavior, slot, player, label
        self.sights: list[tuple[Any, Array | None]] = []  # observations and masks
        self.choices: list[Choice] = []
        self.rewards: list[tuple[float, float]] = []  # own and group
        self._before = before
        self._initial_reward = self._return = initial_reward
        self._length = 0

    @property
    def last_choice(self) -> Choice:
        return self.choices[-1] if self.choices else self._before

    @property
    def is_new(self) -> bool:
        """Whether the policy has yet to act in this episode."""
        return not self._length and not self.choices

    def cut(
        self, *, terminated: bool = False, truncated: bool = False, restarted: bool = False
    ) -> Trajectory:
        """Hand out the whole transitions. The last observation stays, to begin the next."""
        n, first, before = len(self.rewards), self._length == 0, self._before
        # With no transition, the outstanding choice still gives the empty arrays their shapes.
        made = self.choices[: max(n, 1)]
        rewards, group_rewards = np.array(self.rewards).reshape(n, 2).T.copy()
        self._return += float(rewards.sum())
        self._length += n
        trajectory = Trajectory(
            self.behavior,
            self.slot,
            self.player,
            stack([obs for obs, _ in self.sights]),
            stack([mask for _, mask in self.sights]),
            take(stack([choice.action for choice in made]), slice(n)),
            rewards,
            group_rewards,
            take(stack([choice.extras for choice in made]), slice(n)),
            before.memory,
            before.action,
            first,
            terminated,
            truncated,
            restarted,
            self._initial_reward if first else 0.0,
            self._return,
            self._length,
            self.label,
        )
        self._before = made[-1]
        self.sights, self.choices, self.rewards = self.sights[n:], self.choices[n:], []
        return trajectory
