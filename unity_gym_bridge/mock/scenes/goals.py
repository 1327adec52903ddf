"""A family of tasks for meta-learning: only the reward tells where the goal is."""

from __future__ import annotations

import math

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_AGENTS = 16
_STRIDE = 0.2
_STEPS = 3


class Seeker(Agent):
    """Sees its position on a plane, but not the goal's. Its action is a velocity."""

    behavior = "Goals"
    spec = BehaviorSpec((SensorSpec("position", (2,)),), ActionSpec(continuous_size=2))

    def __init__(self, default_goal: tuple[float, float]) -> None:
        super().__init__()
        self.default_goal = default_goal

    def on_episode_begin(self) -> None:
        x, y = self.default_goal
        self.goal = self.scene.parameter("goal_x", x), self.scene.parameter("goal_y", y)
        self.position = self.rng.uniform(-0.2, 0.2, 2).tolist()
        self.steps_left = _STEPS

    def observe(self) -> list[float]:
        # Counted here, as the tick of a reset also acts, with zeros that no policy chose.
        self.steps_left -= 1
        return list(self.position)

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        before = math.dist(self.position, self.goal)
        scale = _STRIDE / max(1.0, math.hypot(*continuous))
        self.position = [x + scale * v for x, v in zip(self.position, continuous, strict=True)]
        self.add_reward(before - math.dist(self.position, self.goal))
        if self.steps_left <= 0:
            self.end_episode()


class Goals(Scene):
    """An episode is 3 steps of at most 0.2, and each pays the distance gained on the goal.

    The parameters "goal_x" and "goal_y" place the goal. The settings of the same names are their
    defaults, and are how the expert knows it: `load("goals", goal_x=-1.0, goal_y=0.5).expert`.
    """

    description = "16 agents head for a goal that they cannot see (continuous actions)"
    goal_x: float = 0.8
    goal_y: float = 0.6

    def start(self) -> None:
        for _ in range(_AGENTS):
            self.add(Seeker((self.goal_x, self.goal_y)))

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        way = np.array([self.goal_x, self.goal_y], np.float32) - obs
        velocity: Array = way / np.maximum(np.linalg.norm(way, axis=1, keepdims=True), _STRIDE)
        return velocity
