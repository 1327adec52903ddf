"""All agents at once, as a `pettingzoo.ParallelEnv`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pettingzoo import ParallelEnv

from unity_gym_bridge.core.arguments import check_flag
from unity_gym_bridge.core.arrays import Observation
from unity_gym_bridge.envs.named import AgentStep
from unity_gym_bridge.envs.pettingzoo_view import PettingZooView
from unity_gym_bridge.runtime.builds import BuildLike

_ByAgent = dict[str, Any]
# Observations, rewards, terminations, truncations and infos.
ParallelStep = tuple[dict[str, Observation], dict[str, float], _ByAgent, _ByAgent, _ByAgent]


class UnityParallelEnv(PettingZooView, ParallelEnv):  # type: ignore[misc]
    """A step runs to the next decision of any agent. Those that did not ask are padded."""

    def __init__(
        self,
        build: BuildLike,
        *,
        behavior: str | Sequence[str] | None = None,
        agents: int | None = None,
        action_masks: bool = True,
        **options: Any,
    ) -> None:
        self._hidden_info = () if check_flag("action_masks", action_masks) else ("action_mask",)
        super().__init__(build, behavior=behavior, agents=agents, **options)

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Observation], dict[str, dict[str, Any]]]:
        """Begin an episode. After the last one's end, this carries on without resetting Unity."""
        infos = self._begin(seed, options)
        self.agents = list(infos)
        self._note_padding(infos)
        return {agent: self._observe(agent) for agent in infos}, infos

    def step(self, actions: Mapping[str, Any]) -> ParallelStep:
        """Act for every agent whose `info["acting"]` is true. Other agents' actions are ignored."""
        self._require_episode()
        self._send(actions)
        before = self.agents
        arrived = self._advance()
        self.agents = list(self._live)
        steps = {
            agent: arrived.get(agent)
            or AgentStep(0.0, False, False, self._info(agent, acting=False))
            for agent in (*before, *arrived)
        }
        infos = {agent: self._shown(one.info) for agent, one in steps.items()}
        self._note_padding(infos)
        return (
            {agent: self._observe(agent) for agent in steps},
            {agent: one.reward for agent, one in steps.items()},
            {agent: one.terminated for agent, one in steps.items()},
            {agent: one.truncated for agent, one in steps.items()},
            infos,
        )

    def _info(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._shown(super()._info(*args, **kwargs))

    def _shown(self, info: dict[str, Any]) -> dict[str, Any]:
        for key in self._hidden_info:
            info.pop(key, None)
        return info

    def _note_padding(self, infos: Mapping[str, Mapping[str, Any]]) -> None:
        if not all(infos[agent]["acting"] for agent in self.agents):
            self._warn_of_padding("Only some agents asked for a decision.")
