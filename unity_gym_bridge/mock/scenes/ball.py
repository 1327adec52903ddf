"""Continuous control with many agents."""

from __future__ import annotations

import math

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_TICK_SECONDS = 0.1
_TILT_ACCELERATION = 3.0


class Balancer(Agent):
    """Sees the ball's position and velocity, (x, z, vx, vz), and tilts along x and z."""

    behavior = "Ball"
    spec = BehaviorSpec((SensorSpec("ball", (4,)),), ActionSpec(continuous_size=2))

    def on_episode_begin(self) -> None:
        self.x, self.z, self.vx, self.vz = self.rng.uniform(-0.5, 0.5, 4).tolist()
        self.slope = self.scene.parameter("slope", 1.0)

    def observe(self) -> list[float]:
        return [self.x, self.z, self.vx, self.vz]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        self.x, self.vx = self._roll(self.x, self.vx, continuous[0])
        self.z, self.vz = self._roll(self.z, self.vz, continuous[1])
        distance = math.hypot(self.x, self.z)
        if distance < 1:
            self.add_reward(0.1 * (1 - distance))
        else:
            self.add_reward(-1)
            self.scene.add_stat("ticks_until_drop", self.step_count)
            self.end_episode()

    def _roll(self, position: float, velocity: float, tilt: float) -> tuple[float, float]:
        tilt = -1.0 if tilt < -1 else 1.0 if tilt > 1 else tilt
        velocity += (_TILT_ACCELERATION * tilt + self.slope * position) * _TICK_SECONDS
        return position + velocity * _TICK_SECONDS, velocity


class Ball(Scene):
    """A tick pays up to 0.1, the more the nearer the ball is to the top. Dropping it costs 1.

    The parameter "slope" (default 1) is how steep the domes are.
    """

    description = "12 agents each tilt a dome to keep a ball on top (continuous actions)"

    def start(self) -> None:
        for index in range(12):
            # Different limits keep the ends apart even when no ball drops.
            self.add(Balancer(max_step=50 + index))

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        tilt: Array = np.clip(-4 * obs[:, :2] - 2 * obs[:, 2:], -1, 1)
        return tilt
