"""Two teams, group rewards, hybrid actions, and agents that die and return."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_WAIT, _GRAB = range(2)
_GROUPS = (1, 2)
_TEAM_SIZE = 2
_SPEED = 0.12
_REACH = 0.25
_MISS_COST = 0.05
_STUMBLE_TICKS = 3
_OUT_TICKS = 5
_ROUND_TICKS = 60
_WINNING_TAGS = 4


class Tagger(Agent):
    """Runs along x and z, and waits or grabs. After a miss, grabbing is masked for a while.

    It sees its position, the offset to the nearest opponent, and whether any is on the field.
    Each team sees and moves as if its own side were at negative x.
    """

    behavior = "Tag"
    spec = BehaviorSpec(
        (SensorSpec("field", (5,)),), ActionSpec(continuous_size=2, discrete_branches=(2,))
    )
    returns_at = 0

    def on_episode_begin(self) -> None:
        self.facing = -1 if self.team else 1
        self.position = self.facing * self.rng.uniform((-1, -1), (-0.5, 1))
        self.grabbing = False
        self.steady_at = 0

    def observe(self) -> list[float]:
        rival = self.nearest_rival()
        offset = np.zeros(2) if rival is None else rival.position - self.position
        return [*self.facing * self.position, *self.facing * offset, float(rival is not None)]

    def mask(self) -> list[bool]:
        return [True, self.can_grab()]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        run = self.facing * _SPEED * np.clip(continuous, -1, 1)
        self.position = np.clip(self.position + run, -1, 1)
        self.grabbing = discrete[0] == _GRAB and self.can_grab()

    def can_grab(self) -> bool:
        return bool(self.scene.ticks > self.steady_at)

    def distance(self, other: Tagger) -> float:
        return float(np.hypot(*(other.position - self.position)))

    def nearest_rival(self) -> Tagger | None:
        rivals: list[Tagger] = [a for a in self.scene.agents if a.enabled and a.team != self.team]
        return min(rivals, key=self.distance, default=None)


class Tag(Scene):
    """A grab within reach tags the nearest opponent, who is out for 5 ticks and gets a new id.

    A tag pays 1, being tagged costs 1, and a miss costs 0.05. A round terminates when a team has
    4 tags, and is truncated after 60 ticks. Those then on the field get a group reward of 1 if
    their team leads, and -1 if it trails.
    """

    description = "Two teams of 2 tag each other out and return (hybrid actions, group rewards)"

    def start(self) -> None:
        for team, group in enumerate(_GROUPS):
            for _ in range(_TEAM_SIZE):
                self.add(Tagger(team=team, group=group))

    def on_reset(self) -> None:
        self.tags = [0, 0]
        self.ends_at = self.ticks + _ROUND_TICKS
        for agent in self.agents:
            agent.enable()

    def update(self) -> None:
        tagged = self._settle_grabs()
        won = max(self.tags) >= _WINNING_TAGS
        over = won or self.ticks >= self.ends_at
        if over:
            for team, group in enumerate(_GROUPS):
                self.add_group_reward(group, np.sign(self.tags[team] - self.tags[1 - team]))
        for agent in tagged:
            agent.add_reward(-1)
            agent.returns_at = self.ticks + _OUT_TICKS
            agent.disable()
        if over:
            self._end_round(won)
        for agent in self.agents:
            if self.ticks >= agent.returns_at:
                agent.enable()

    def expert(self, obs: Array, mask: Array | None = None) -> dict[str, Array]:
        offset, has_rival = obs[:, 2:4], obs[:, 4] > 0
        run = offset / np.maximum(np.abs(offset).max(axis=1, keepdims=True), _SPEED)
        grab = has_rival & (np.linalg.norm(offset - _SPEED * run, axis=1) < _REACH)
        if mask is not None:
            grab &= mask[:, _GRAB] > 0
        return {"continuous": run, "discrete": grab.astype(np.int64)}

    def _settle_grabs(self) -> list[Tagger]:
        """Return who was tagged. All grabs count at once, so that neither team is quicker."""
        tagged = []
        for agent in self.agents:
            if not (agent.enabled and agent.grabbing):
                continue
            rival = agent.nearest_rival()
            if rival is None or agent.distance(rival) > _REACH:
                agent.add_reward(-_MISS_COST)
                agent.steady_at = self.ticks + _STUMBLE_TICKS
            elif rival not in tagged:
                tagged.append(rival)
                agent.add_reward(1)
                self.tags[agent.team] += 1
        return tagged

    def _end_round(self, won: bool) -> None:
        self.add_stat("tags_per_round", sum(self.tags))
        for group in _GROUPS:
            if won:
                self.end_group_episode(group)
            else:
                self.interrupt_group_episode(group)
        self.on_reset()
