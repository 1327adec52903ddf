"""What both PettingZoo views share: named agents, their spaces, and when their episode ends.

Unity has no episode for a whole scene, and in PettingZoo a name never returns within one. So the
episode ends when all agents have ended, or when an ended slot asks again. The rest are truncated
then, and the next `reset` carries on from there without resetting Unity.
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arguments import check_count
from unity_gym_bridge.core.arrays import Array, IntArray
from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.view import (
    View,
    ViewOptions,
    agent_info,
    many_behaviors,
    reset_parameters,
)
from unity_gym_bridge.runtime.roster import Ends, Outcomes, Roster
from unity_gym_bridge.runtime.seat import Until

if TYPE_CHECKING:
    from typing_extensions import Unpack


class News(NamedTuple):
    """What one step brought to one agent."""

    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class NamedAgents(View):
    """Calls slot s of a behavior "<behavior>_<s>".

    Attributes:
        possible_agents: Those seen so far or declared. Late ones are appended.
    """

    metadata: dict[str, Any]

    def __init__(
        self,
        build: Any,
        *,
        behavior: str | Sequence[str] | None = None,
        agents: int | None = None,
        **options: Unpack[ViewOptions],
    ) -> None:
        self._least_agents = 0 if agents is None else check_count("agents", agents)
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self._places: dict[str, tuple[Roster, int]] = {}
        self._names: dict[str, list[str]] = {}
        self._action_spaces: dict[str, spaces.Space[Any]] = {}
        self._live: dict[str, None] = {}  # an ordered set
        self._last_obs: dict[str, Observation] = {}  # of the agents that ended in this episode
        self._over = False
        with self._opening(build, many_behaviors(behavior, options), 1, options):
            self._name_new_slots()
            self.metadata = {"name": "unity", **self._render_metadata(self._controlled())}

    @property
    def observation_spaces(self) -> dict[str, spaces.Space[Any]]:
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @property
    def action_spaces(self) -> dict[str, spaces.Space[Any]]:
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    @property
    def state_space(self) -> spaces.Box:
        """The space of `state`. It grows with `possible_agents`; `spec=` fixes both."""
        size = sum(map(spaces.flatdim, self.observation_spaces.values()))
        return spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._format(self._place(agent)[0].behavior).observations.space

    def action_space(self, agent: str) -> spaces.Space[Any]:
        if agent not in self._action_spaces:
            space = copy.deepcopy(self._format(self._place(agent)[0].behavior).actions.space)
            # The caller cannot seed an agent's space before it appears, so the env's seed does.
            space.seed(zlib.crc32(agent.encode(), self._pool.seats[0].seed))
            self._action_spaces[agent] = space
        return self._action_spaces[agent]

    def state(self) -> Array:
        """The last observation of each of `possible_agents`, flattened and joined, as float32.

        An agent that has taken no part in this episode has zeros.
        """
        parts: list[Any] = [
            spaces.flatten(space, self._observe(agent))
            if agent in self._live or agent in self._last_obs
            else np.zeros(spaces.flatdim(space))
            for agent, space in self.observation_spaces.items()
        ]
        return np.concatenate(parts, dtype=np.float32)

    def render(self) -> Array | None:
        """In `rgb_array` mode, what the first agent with a camera sees."""
        return self._first_frame()

    def _place(self, agent: str) -> tuple[Roster, int]:
        if agent not in self._places:
            raise ValueError(
                f"There is no agent {agent!r}; this env has {self.possible_agents}. One that "
                "appears late is known only from then on, unless spec= declares it."
            )
        return self._places[agent]

    def _rosters(self) -> list[Roster]:
        return [self._pool.roster(self._pool.seats[0], name) for name in self._controlled()]

    def _name_new_slots(self) -> None:
        spec = self._pool.settings.spec
        for roster in self._rosters():
            declared = spec.agents[roster.behavior] if spec else 0
            count = max(roster.sanitizer.n_slots, declared, self._least_agents)
            roster.reserve(count)
            names = self._names.setdefault(roster.behavior, [])
            for slot in range(len(names), count):
                names.append(f"{roster.behavior}_{slot}")
                self._places[names[-1]] = roster, slot
                self.possible_agents.append(names[-1])

    def _named(self, roster: Roster, slots: IntArray) -> list[str]:
        names = self._names[roster.behavior]
        return [names[slot] for slot in slots.tolist()]

    def _asking(self) -> Iterator[tuple[Roster, list[str]]]:
        """The agents that asked in the last message, in Unity's order."""
        for roster in self._rosters():
            if len(roster.asking):
                yield roster, self._named(roster, roster.asking)

    def _observe(self, agent: str) -> Observation:
        if agent in self._last_obs:
            return copy.deepcopy(self._last_obs[agent])
        roster, slot = self._place(agent)
        return self._format(roster.behavior).observations.row(roster.obs, slot)

    def _info(self, agent: str, *, acting: bool, **values: Any) -> dict[str, Any]:
        roster, slot = self._places[agent]
        mask = None
        if roster.allowed is not None:
            allowed = roster.allowed[slot]
            form = self._format(roster.behavior).actions
            mask = form.single_mask(np.ones_like(allowed) if agent in self._last_obs else allowed)
        return agent_info(acting=acting, action_mask=mask, **values)

    def _decode(self, agent: str, action: Any) -> Actions:
        roster, slot = self._places[agent]
        allowed = None if roster.allowed is None else roster.allowed[slot : slot + 1]
        try:
            return self._format(roster.behavior).actions.decode(action, (), allowed)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The action for {agent!r} is unusable. {error}") from None

    def _require_episode(self) -> None:
        self._pool.require_running()
        if not self.agents:
            raise ResetNeeded("Call reset() before step(), and again when `agents` is empty.")

    def _begin(self, seed: int | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
        """Reset, and return each agent's info."""
        self._pool.reset(seed, reset_parameters(options), carry_on=self._over)
        self.agents, self._live, self._last_obs, self._over = [], {}, {}, False
        self._pool.advance(Until.DECISION)
        self._name_new_slots()
        first: dict[str, News] = {}
        for roster in self._rosters():
            self._live.update(dict.fromkeys(self._named(roster, roster.open_slots)))
            first.update(self._news(roster, roster.take_decisions(), acting=True))
        asking = {agent for _, agents in self._asking() for agent in agents}
        self.agents = list(self._live)
        return {
            agent: first[agent].info
            if agent in first
            else self._info(agent, acting=agent in asking)
            for agent in self.agents
        }

    def _advance(self) -> dict[str, News]:
        """Run to the next decision, and return the news of those that asked or ended."""
        self._pool.advance(Until.ALL_ENDED)
        self._name_new_slots()
        news: dict[str, News] = {}
        for roster in self._rosters():
            observations = self._format(roster.behavior).observations
            for ends in roster.take_ends():
                for row, agent in enumerate(self._named(roster, ends.outcomes.slots)):
                    self._last_obs[agent] = observations.row(ends.obs, row)
                    del self._live[agent]
                news.update(self._news(roster, ends.outcomes, acting=False, ends=ends))
        returning = (agent in self._last_obs for _, agents in self._asking() for agent in agents)
        if not self._live or any(returning):
            return news | self._cut()
        for roster in self._rosters():
            news.update(asked := self._news(roster, roster.take_decisions(), acting=True))
            self._live.update(dict.fromkeys(asked))
        return news

    def _cut(self) -> dict[str, News]:
        """Truncate the live agents. First decisions stay where they are, for the next reset."""
        if self._live:
            self._pool.notices.warn_once(
                "cut",
                "An agent came back while others were in mid-episode. In PettingZoo a name cannot "
                "return, so this ends the episode and truncates the rest. If agents respawn on "
                "their own, make_vec() or make_pool() keeps their episodes whole.",
            )
        self._last_obs.update({agent: self._observe(agent) for agent in self._live})
        news = {
            agent: News(0.0, False, True, self._info(agent, acting=False)) for agent in self._live
        }
        for roster in self._rosters():
            live = np.array([agent in self._live for agent in self._names[roster.behavior]], bool)
            for agent, asked in self._news(
                roster, roster.take_decisions(live), acting=False
            ).items():
                news[agent] = asked._replace(truncated=True)
            roster.abandon_outstanding()
        self._live, self._over = {}, True
        return news

    def _news(
        self, roster: Roster, outcomes: Outcomes | None, *, acting: bool, ends: Ends | None = None
    ) -> dict[str, News]:
        if outcomes is None:
            return {}
        news = {}
        for row, agent in enumerate(self._named(roster, outcomes.slots)):
            info = self._info(
                agent,
                acting=acting,
                group_reward=outcomes.group_reward[row],
                initial_reward=outcomes.initial_reward[row],
                restarted=ends is not None and ends.restarted,
            )
            truncated = ends is not None and bool(ends.truncated[row])
            terminated = ends is not None and not truncated
            news[agent] = News(float(outcomes.reward[row]), terminated, truncated, info)
        return news
