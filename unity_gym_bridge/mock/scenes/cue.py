"""A task that no policy without memory can solve."""

from __future__ import annotations

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_CUE_STEPS = 2
_EPISODE_STEPS = 8


class Guesser(Agent):
    """Sees the cue (-1 or 1, then 0 once hidden), and whether this is the step that counts."""

    behavior = "Cue"
    spec = BehaviorSpec((SensorSpec("cue", (2,)),), ActionSpec(discrete_branches=(2,)))

    def on_episode_begin(self) -> None:
        self.door = int(self.rng.integers(2))
        self.steps, self.has_looked = 0, False

    def observe(self) -> list[float]:
        self.has_looked = True
        cue = 2 * self.door - 1 if self.steps < _CUE_STEPS else 0
        return [cue, self.steps == _EPISODE_STEPS - 1]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        self.steps += self.has_looked  # the zeros that follow a reset are nobody's choice
        if self.steps == _EPISODE_STEPS:
            self.add_reward(1 if discrete[0] == self.door else -1)
            self.end_episode()


class Cue(Scene):
    """The first two steps show a door. Choosing it on the eighth pays 1; the other costs 1."""

    description = "16 agents each choose a door that was shown only at the start (needs memory)"

    def start(self) -> None:
        for _ in range(16):
            self.add(Guesser())

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        """Remembers by row, so give it every step of one player, whose agents all ask together."""
        if obs[:, 0].any():
            self._doors: Array = (obs[:, 0] > 0).astype(int)
        return self._doors
