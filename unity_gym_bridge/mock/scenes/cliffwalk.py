"""Blind Cliffwalk (Schaul et al., 2015): one rewarded transition among very many failures."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_LEDGES = 8


class Climber(Agent):
    """Sees its ledge, one-hot. Action 0 is safe on even ledges, and action 1 on odd ones."""

    behavior = "Cliffwalk"
    spec = BehaviorSpec((SensorSpec("ledge", (_LEDGES,)),), ActionSpec(discrete_branches=(2,)))

    def on_episode_begin(self) -> None:
        self.ledge, self.has_looked = 0, False

    def observe(self) -> list[bool]:
        self.has_looked = True
        return [ledge == self.ledge for ledge in range(_LEDGES)]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        if not self.has_looked:  # the zeros that follow a reset are nobody's choice
            return
        if discrete[0] != self.ledge % 2:
            self.end_episode()
        elif self.ledge == _LEDGES - 1:
            self.add_reward(1)
            self.end_episode()
        else:
            self.ledge += 1


class Cliffwalk(Scene):
    """Eight safe steps in a row pay 1, and any other step ends the episode with nothing.

    Random actions get there in one episode of 256.
    """

    description = "8 agents each cross a cliff where one wrong step ends it (a rare reward)"

    def start(self) -> None:
        for _ in range(8):
            self.add(Climber())

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        safe: Array = np.argmax(obs, axis=1) % 2
        return safe
