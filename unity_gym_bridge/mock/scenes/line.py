"""The smallest discrete task."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_STAY, _LEFT, _RIGHT = range(3)


class Walker(Agent):
    """Sees its position and the goal's, both from -1 to 1. It can stay, or step left or right."""

    behavior = "Line"
    spec = BehaviorSpec((SensorSpec("positions", (2,)),), ActionSpec(discrete_branches=(3,)))
    max_step = 40

    def on_episode_begin(self) -> None:
        self.reach = max(2, round(self.scene.parameter("reach", 4)))
        self.cell = int(self.rng.integers(-1, 2))
        self.goal = 1 if self.rng.random() < 0.5 else -1

    def observe(self) -> list[float]:
        return [self.cell / self.reach, self.goal]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        self.cell += (discrete[0] == _RIGHT) - (discrete[0] == _LEFT)
        self.add_reward(-0.01)
        if abs(self.cell) == self.reach:
            won = self.cell * self.goal > 0
            self.add_reward(1 if won else -1)
            self.scene.add_stat("reached_goal", won)
            self.end_episode()


class Line(Scene):
    """The goal's end pays 1, the other end costs 1, and each tick costs 0.01.

    The parameter "reach" (default 4) is the number of steps from the middle to either end.
    """

    description = "One agent walks to the end of a line that holds the goal (discrete actions)"

    def start(self) -> None:
        self.add(Walker())

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        return np.where(obs[:, 1] > 0, _RIGHT, _LEFT)
