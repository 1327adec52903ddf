"""Unity's tick. The player makes the exchange with Python between its two halves."""

from __future__ import annotations

import itertools
from collections.abc import Collection

import numpy as np

from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.behavior import Behavior
from unity_gym_bridge.mock.checks import check_agent
from unity_gym_bridge.mock.dialect import Dialect
from unity_gym_bridge.mock.lifecycle import Lifecycle
from unity_gym_bridge.mock.scene import Scene
from unity_gym_bridge.mock.side_channels import SideChannels


class Academy:
    """Runs one copy of a scene."""

    def __init__(
        self,
        scene: Scene,
        seed: int,
        dialect: Dialect,
        capabilities: Collection[str],
        channels: SideChannels,
    ) -> None:
        self.scene = scene
        self.rng = np.random.default_rng(seed % 2**32)
        self.dialect = dialect
        self.channels = channels
        self.ids = itertools.count()
        self.behaviors: dict[str, Behavior] = {}
        # Tuples, so that hooks can add and remove agents while a loop runs over the old ones.
        self.existing: tuple[Lifecycle, ...] = ()
        self.enabled: tuple[Lifecycle, ...] = ()
        self.total_ticks = 0
        self.has_reset = False
        self.has_entries = False
        self.quitting = False
        self._capabilities = capabilities
        self._ticks_since_reset = 0
        scene._academy = self

    def add(self, agent: Agent) -> None:
        check_agent(agent)
        name = agent._full_name
        if name is None:
            name = f"{agent.behavior or type(agent).__name__}?team={agent.team}"
        if name not in self.behaviors:
            self.behaviors[name] = Behavior(name, agent.spec, self.dialect, self._capabilities)
        behavior = self.behaviors[name]
        if agent.spec != behavior.spec:
            raise ValueError(
                f"The agents of {name} must share one spec, but one has {behavior.spec} and "
                f"another has {agent.spec}. Give them different behavior names."
            )
        agent._lifecycle = Lifecycle(agent, behavior, self)
        self.existing += (agent._lifecycle,)
        agent._lifecycle.enable()

    def members(self, group: int) -> list[Lifecycle]:
        if group < 1:
            raise ValueError(f"Groups are numbered from 1, and 0 means none; got {group}.")
        return [lifecycle for lifecycle in self.enabled if lifecycle.agent.group == group]

    def reset(self) -> None:
        """Restart every episode, with no terminal entries. Ids and unsent rewards stay."""
        self._ticks_since_reset = 0
        self.scene.on_reset()
        for lifecycle in self.enabled:
            if lifecycle.enabled:
                lifecycle.begin_episode()
        self.has_reset = True

    def collect_decisions(self) -> None:
        """The first half of a tick."""
        if not self.has_reset:
            self.reset()
        # A disabled agent's requester keeps firing, so that it decides as soon as it is back.
        for lifecycle in self.existing:
            agent = lifecycle.agent
            if agent.decision_period:
                if self._ticks_since_reset % agent.decision_period == agent.decision_offset:
                    lifecycle.wants_decision = lifecycle.wants_action = True
                elif agent.repeat_actions:
                    lifecycle.wants_action = True
        self._ticks_since_reset += 1
        self.total_ticks += 1
        for lifecycle in self.enabled:
            lifecycle.step_count += 1
        for lifecycle in self.enabled:
            if lifecycle.wants_decision and lifecycle.enabled:
                lifecycle.queue_decision()

    def act(self) -> None:
        """The second half of a tick."""
        for lifecycle in self.enabled:
            if lifecycle.enabled:
                lifecycle.act()
        self.scene.update()
