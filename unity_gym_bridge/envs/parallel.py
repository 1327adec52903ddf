"""All agents at once, as a `pettingzoo.ParallelEnv`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.envs.named import NamedAgents, News
from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.rows import PADDING_ADVICE
from unity_gym_bridge.runtime.roster import Roster


class UnityParallelEnv(NamedAgents, ParallelEnv):  # type: ignore[misc]
    """A step runs to the next decision of any agent. Those that did not ask are padded."""

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, dict[str, Any]]]:
        """Begin an episode. After the last one's end, this carries on without resetting Unity."""
        infos = self._begin(seed, options)
        self._note_padding(infos)
        return {agent: self._observe(agent) for agent in infos}, infos

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[
        dict[str, Observation],
        dict[str, float],
        dict[str, bool],
        dict[str, bool],
        dict[str, dict[str, Any]],
    ]:
        """Act for every agent whose `info["acting"]` is true. Other agents' actions are ignored."""
        self._require_episode()
        self._give(actions)
        before = self.agents
        arrived = self._advance()
        self.agents = list(self._live)
        news = {
            agent: arrived.get(agent) or News(0.0, False, False, self._info(agent, acting=False))
            for agent in (*before, *arrived)
        }
        infos = {agent: one.info for agent, one in news.items()}
        self._note_padding(infos)
        return (
            {agent: self._observe(agent) for agent in news},
            {agent: one.reward for agent, one in news.items()},
            {agent: one.terminated for agent, one in news.items()},
            {agent: one.truncated for agent, one in news.items()},
            infos,
        )

    def _give(self, actions: Mapping[str, Any]) -> None:
        if not isinstance(actions, Mapping):
            raise TypeError(
                f"step takes a dict of actions by agent; got {type(actions).__name__}. Nothing "
                "was sent."
            )
        for agent in actions:
            self._place(agent)
        checked = [
            (roster, self._check(roster, agents, actions)) for roster, agents in self._asking()
        ]
        for roster, batch in checked:
            roster.give(batch)
        self._pool.count_ignored(len(actions) - sum(len(roster.asking) for roster, _ in checked))

    def _check(self, roster: Roster, agents: list[str], actions: Mapping[str, Any]) -> Actions:
        if missing := [agent for agent in agents if agent not in actions]:
            raise ValueError(
                f"{missing} asked for a decision, but got no action. Nothing was sent."
            )
        allowed = None if roster.allowed is None else roster.allowed[roster.asking]
        form = self._format(roster.behavior).actions
        try:
            return form.decode([actions[agent] for agent in agents], (len(agents),), allowed)
        except (TypeError, ValueError):
            pass
        # One by one is slower, but takes hybrid actions and names the agent whose action is wrong.
        rows = [self._decode(agent, actions[agent]) for agent in agents]
        return Actions(*map(np.concatenate, zip(*rows, strict=True)))

    def _note_padding(self, infos: Mapping[str, Mapping[str, Any]]) -> None:
        if not all(infos[agent]["acting"] for agent in self.agents):
            self._pool.notices.warn_once(
                "padding", f"Only some agents asked for a decision. {PADDING_ADVICE}"
            )
