"""A sparse reward, and separate sensors for the body and for its place."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_WIDTH, _HEIGHT = 4, 3
_CELLS_PER_TICK = 0.08


def _is_free(x: float, y: float) -> bool:
    return 0 <= x < _WIDTH and 0 <= y < _HEIGHT and not (x < _WIDTH - 1 and 1 <= y < 2)


class Rover(Agent):
    """Drives along x and y. Both of its sensors give (x, y), from -1 to 1.

    "body" is the velocity of its wheels, which slip at a wall. "place" is its position.
    """

    behavior = "Maze"
    spec = BehaviorSpec(
        (SensorSpec("body", (2,)), SensorSpec("place", (2,))), ActionSpec(continuous_size=2)
    )
    max_step = 240

    def on_episode_begin(self) -> None:
        self.x, self.y = self.rng.uniform(0.2, 0.8, 2).tolist()
        self.vx = self.vy = 0.0

    def observe(self) -> list[list[float]]:
        return [[self.vx, self.vy], [2 * self.x / _WIDTH - 1, 2 * self.y / _HEIGHT - 1]]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        self.vx = (self.vx + min(max(continuous[0], -1), 1)) / 2
        self.vy = (self.vy + min(max(continuous[1], -1), 1)) / 2
        if _is_free(x := self.x + self.vx * _CELLS_PER_TICK, self.y):
            self.x = x
        if _is_free(self.x, y := self.y + self.vy * _CELLS_PER_TICK):
            self.y = y
        if self.x < 1 and self.y >= 2:
            self.add_reward(1)
            self.end_episode()


class Maze(Scene):
    """The way from the start, S, to the goal, G, leads around a wall. Only the goal pays: 1.

    G...
    ###.
    S...
    """

    description = "64 agents each drive around a wall to a goal (sparse reward, two sensors)"

    def start(self) -> None:
        for _ in range(64):
            self.add(Rover())

    def expert(self, obs: dict[str, Array], mask: Array | None = None) -> Array:
        past_the_wall = obs["place"][:, 1] > 0.35
        return np.where(past_the_wall[:, None], [-1.0, 1.0], [1.0, 1.0])
