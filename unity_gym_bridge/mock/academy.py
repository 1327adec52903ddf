"""Unity's tick: agents ask for decisions, the player calls Python, and agents act."""

from __future__ import annotations

from unity_gym_bridge.mock.lifecycle import World
from unity_gym_bridge.mock.scene import Scene


class Academy:
    """Runs one copy of a scene."""

    def __init__(self, scene: Scene, world: World) -> None:
        self.world = world
        self._scene = scene
        self._ticks_since_reset = 0

    def reset(self) -> None:
        """Restart every episode, with no terminal entries. Ids and unsent rewards stay."""
        self._ticks_since_reset = 0
        self._scene.on_reset()
        for lifecycle in tuple(self.world.enabled):
            if lifecycle.enabled:
                lifecycle.begin_episode()
        self.world.has_reset = True

    def collect_decisions(self) -> None:
        """The first half of a tick."""
        if not self.world.has_reset:
            self.reset()
        # A disabled agent's requester keeps firing, so that it decides as soon as it is back.
        for lifecycle in self.world.existing:
            agent = lifecycle.agent
            if agent.decision_period:
                if self._ticks_since_reset % agent.decision_period == agent.decision_offset:
                    lifecycle.wants_decision = lifecycle.wants_action = True
                elif agent.repeat_actions:
                    lifecycle.wants_action = True
        self._ticks_since_reset += 1
        self.world.total_ticks += 1
        for lifecycle in self.world.enabled:
            lifecycle.step_count += 1
        for lifecycle in tuple(self.world.enabled):
            if lifecycle.wants_decision and lifecycle.enabled:
                lifecycle.queue_decision()

    def act(self) -> None:
        """The second half of a tick."""
        for lifecycle in tuple(self.world.enabled):
            if lifecycle.enabled:
                lifecycle.act()
        self._scene.update()
