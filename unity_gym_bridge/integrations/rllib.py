"""A Unity build as an RLlib `MultiAgentEnv`, for the new API stack.

RLlib needs every name in advance, and a name cannot return within an episode. So each life of an
agent takes the next name from its behavior's pool. The episode ends when all its agents have
ended, or when a pool runs out, which truncates the rest. `reset` then carries on from there,
without resetting Unity.
"""

from __future__ import annotations

import copy
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arguments import check_count, check_flag
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.named import News
from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.view import (
    View,
    ViewOptions,
    agent_info,
    many_behaviors,
    reset_parameters,
)
from unity_gym_bridge.runtime.roster import Outcomes, Roster
from unity_gym_bridge.runtime.seat import Until

with needs_extra("ray"):
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["UnityMultiAgentEnv", "make", "policy_ids", "policy_mapping_fn"]

_DEFAULT_LIVES = 8
_SEEDS_PER_RUNNER = 1000

_ByAgent = dict[Any, Any]
_Place = tuple[Roster, int]

# RLlib gives all envs of a runner the same context, so they tell each other apart here.
_open_by_seed: weakref.WeakValueDictionary[int, UnityMultiAgentEnv] = weakref.WeakValueDictionary()


def make(
    build: Any,
    *,
    behavior: str | Sequence[str] | None = None,
    lives: int = _DEFAULT_LIVES,
    flatten_observations: bool | None = None,
    **options: Unpack[ViewOptions],
) -> UnityMultiAgentEnv:
    """Open a build here. To have RLlib's env runners open it, see `UnityMultiAgentEnv`.

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        behavior: The behaviors to control. By default, all that `others` does not name.
        lives: How many names a behavior's pool holds for each of its agents.
        flatten_observations: Whether to join all sensors into one vector. By default a lone camera
            stays an image, and sensors without a camera are joined, as RLlib's default encoders
            need. False keeps a `Dict`, for your own RLModule.
        **options: See docs/options.md. Here `images` defaults to "float". `reseed` defaults to
            "ignore", since RLlib's checker would give every runner's player the seed 42.
    """
    own = {"behavior": behavior, "lives": lives, "flatten_observations": flatten_observations}
    return UnityMultiAgentEnv({"build": build, **own, **options})


def policy_ids(behaviors: Iterable[str]) -> set[str]:
    """A policy for each behavior: "Tag?team=0" gets "Tag_team=0", as RLlib forbids a "?"."""
    names = [behaviors] if isinstance(behaviors, str) else behaviors
    return {re.sub(r'[<>:"/\\|?*.]', "_", name) for name in names}


def policy_mapping_fn(agent_id: Any, episode: Any = None, **kwargs: Any) -> str:
    """The policy of this agent's behavior, as `policy_ids` names it."""
    return policy_ids(agent_id.rpartition("_")[0]).pop()


class UnityMultiAgentEnv(View, MultiAgentEnv):  # type: ignore[misc]
    """Shows only the agents that asked or ended, and calls each life "<behavior>_<number>".

    `env_config` holds "build" and any option of `make`. In RLlib, env j of runner i has the seed
    `seed + 1000 * i + j`.

    When an episode is truncated, `truncateds["__all__"]` alone says so for its last agents. With
    a flag of their own, RLlib would store them as terminated if any other agent had terminated.

    Example:
        >>> config = PPOConfig().environment(UnityMultiAgentEnv, env_config={"build": "mock:tag"})
        >>> config.multi_agent(
        ...     policies=policy_ids(ugb.inspect("mock:tag").behaviors),
        ...     policy_mapping_fn=policy_mapping_fn,
        ... )
    """

    def __init__(self, env_config: Mapping[str, Any]) -> None:
        options: Any = {"images": "float", "reseed": "ignore", **env_config}
        if "build" not in options:
            raise ValueError('Name the build, as in env_config={"build": "builds/MyGame"}.')
        if "players" in options:
            raise ValueError(
                "An RLlib env has one player. For more, raise num_env_runners in its config."
            )
        build, behavior = options.pop("build"), options.pop("behavior", None)
        lives = check_count("lives", options.pop("lives", _DEFAULT_LIVES))
        flatten = options.pop("flatten_observations", None)
        if flatten is not None:
            flatten = check_flag("flatten_observations", flatten)
        runner = getattr(env_config, "worker_index", None)
        self._runner_seed = None
        if runner is not None and options.get("seed") is not None:
            seed = check_count("seed", options["seed"], 0) + _SEEDS_PER_RUNNER * runner
            while seed in _open_by_seed:
                seed += 1
            options["seed"] = self._runner_seed = seed
        self._names: dict[str, list[str]] = {}
        self._flattened: set[str] = set()
        self.observation_spaces: _ByAgent = {}
        self.action_spaces: _ByAgent = {}
        self.agents: list[Any] = []
        with self._opening(build, many_behaviors(behavior, options), 1, options):
            for name in self._controlled():
                self._declare(name, lives, flatten)
            self.metadata = self._render_metadata(self._names)
        self.possible_agents = list(self.observation_spaces)
        MultiAgentEnv.__init__(self)
        self._unused: dict[str, list[str]] = {}
        self._named: dict[_Place, str] = {}  # every life that is under way
        self._live: dict[str, _Place] = {}  # those of them that have asked in this episode
        self._over = False
        if self._runner_seed is not None:
            _open_by_seed[self._runner_seed] = self

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_ByAgent, _ByAgent]:
        """Carry on after an episode's end. Mid-episode, or with parameters, reset Unity."""
        self._pool.reset(seed, reset_parameters(options), carry_on=self._over)
        self._named, self._live, self._over = {}, {}, False
        self._unused = {behavior: names[::-1] for behavior, names in self._names.items()}
        self._pool.advance(Until.DECISION)
        rosters = self._rosters()
        if crowded := self._short_of_names(rosters):
            self._pool.fail(
                f"{crowded.behavior!r} has {len(crowded.open_slots)} agents at once, and RLlib was "
                f"told of {len(self._names[crowded.behavior])} names. Declare the agents with "
                "spec=ugb.inspect(build), or raise lives=."
            )
        obs, news = self._take_decisions(rosters)
        for roster in rosters:
            for slot in roster.asking.tolist():
                # The last episode has taken the outcomes of those that it truncated.
                if (agent := self._named[roster, slot]) not in obs:
                    obs[agent] = self._observe(roster, roster.obs, slot)
                    news[agent] = News(0.0, False, False, self._info(roster, slot, acting=True))
        self.agents = list(self._live)
        return obs, {agent: item.info for agent, item in news.items()}

    def step(
        self, action_dict: _ByAgent
    ) -> tuple[_ByAgent, _ByAgent, _ByAgent, _ByAgent, _ByAgent]:
        """Answer the agents that asked, and run to the next decision. Other actions are ignored."""
        self._pool.require_running()
        if not self._live:
            raise ResetNeeded('Call reset() before step(), and again when "__all__" is set.')
        self._give(action_dict)
        self._pool.advance(Until.ALL_ENDED)
        rosters = self._rosters()
        obs, news = self._take_ends(rosters)
        # With nobody left RLlib closes its episode, and would not act for any successors.
        self._over = not self._live or self._short_of_names(rosters) is not None
        more_obs, more_news = self._cut(rosters) if self._over else self._take_decisions(rosters)
        obs, news = obs | more_obs, news | more_news
        self.agents = list({**self._live, **obs})  # RLlib's checker wants the ended ones too
        rewards = {agent: item.reward for agent, item in news.items()}
        terminateds = {agent: item.terminated for agent, item in news.items()}
        truncateds = {agent: item.truncated for agent, item in news.items()}
        cut_short = self._over and any(truncateds.values())
        if cut_short:
            truncateds = {agent: False for agent, flag in truncateds.items() if not flag}
        terminateds["__all__"], truncateds["__all__"] = self._over and not cut_short, cut_short
        return obs, rewards, terminateds, truncateds, {a: item.info for a, item in news.items()}

    def render(self) -> Array | None:
        """In `rgb_array` mode, what the first agent with a camera sees."""
        return self._first_frame()

    def close(self) -> None:
        """End the player. Closing again does nothing."""
        if self._runner_seed is not None:
            _open_by_seed.pop(self._runner_seed, None)
            self._runner_seed = None
        super().close()

    def _declare(self, behavior: str, lives: int, flatten: bool | None) -> None:
        observations, actions = self._format(behavior)
        space = observations.space
        if flatten is None and observations.has_camera and isinstance(space, spaces.Dict):
            raise ValueError(
                f"{behavior!r} has a camera beside other sensors ({list(space)}), which RLlib's "
                "default encoders cannot take. Pass flatten_observations=True for one vector, or "
                "flatten_observations=False to keep the Dict for your own RLModule."
            )
        if flatten or (flatten is None and not observations.has_camera):
            self._flattened.add(behavior)
            space = spaces.flatten_space(space)
        seat, spec = self._pool.seats[0], self._pool.settings.spec
        seen = self._pool.roster(seat, behavior).sanitizer.n_slots
        agents = max(seen, spec.agents[behavior] if spec else 1)
        names = self._names[behavior] = [f"{behavior}_{n}" for n in range(agents * lives)]
        self.observation_spaces.update(dict.fromkeys(names, space))
        self.action_spaces.update(dict.fromkeys(names, copy.deepcopy(actions.space)))

    def _rosters(self) -> list[Roster]:
        behaviors = self._controlled()
        if late := [name for name in behaviors if name not in self._names]:
            self._pool.fail(
                f"The behaviors {late} appeared late, and RLlib needs every agent in advance. "
                "Declare them with spec=ugb.inspect(build), or leave them out with behavior=."
            )
        return [self._pool.roster(self._pool.seats[0], name) for name in behaviors]

    def _unnamed(self, roster: Roster) -> list[int]:
        return [slot for slot in roster.open_slots.tolist() if (roster, slot) not in self._named]

    def _short_of_names(self, rosters: list[Roster]) -> Roster | None:
        short = (r for r in rosters if len(self._unnamed(r)) > len(self._unused[r.behavior]))
        return next(short, None)

    def _give(self, actions: _ByAgent) -> None:
        if not isinstance(actions, Mapping):
            raise TypeError(f"step() takes a dict by agent; got {type(actions).__name__}.")
        if unknown := [agent for agent in actions if agent not in self.action_spaces]:
            raise ValueError(f"There are no agents {unknown}. Nothing was sent.")
        checked = [
            (roster, row, self._decode(roster, slot, actions))
            for roster in self._rosters()
            for row, slot in enumerate(roster.asking.tolist())
        ]
        for roster, row, action in checked:
            roster.give(action, np.array([row]))
        self._pool.count_ignored(len(actions) - len(checked))

    def _decode(self, roster: Roster, slot: int, actions: _ByAgent) -> Actions:
        agent = self._named[roster, slot]
        if agent not in actions:
            raise ValueError(f"{agent!r} asked for a decision but got no action. Nothing was sent.")
        allowed = None if roster.allowed is None else roster.allowed[slot : slot + 1]
        try:
            return self._format(roster.behavior).actions.decode(actions[agent], (), allowed)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The action for {agent!r} is unusable. {error}") from None

    def _take_ends(self, rosters: list[Roster]) -> tuple[_ByAgent, dict[str, News]]:
        obs, news = {}, {}
        for roster in rosters:
            for outcomes, truncated, last_obs, restarted in roster.take_ends():
                for row, slot in enumerate(outcomes.slots.tolist()):
                    agent = self._named.pop((roster, slot))
                    self._live.pop(agent, None)
                    obs[agent] = self._observe(roster, last_obs, row)
                    news[agent] = self._news(roster, outcomes, row, bool(truncated[row]))
                    news[agent].info["restarted"] = restarted
        return obs, news

    def _take_decisions(self, rosters: list[Roster]) -> tuple[_ByAgent, dict[str, News]]:
        obs, news = {}, {}
        for roster in rosters:
            for slot in self._unnamed(roster):
                self._named[roster, slot] = self._unused[roster.behavior].pop()
            for slot in roster.asking.tolist():
                self._live[self._named[roster, slot]] = roster, slot
            if (outcomes := roster.take_decisions()) is not None:
                for row, slot in enumerate(outcomes.slots.tolist()):
                    agent = self._named[roster, slot]
                    obs[agent] = self._observe(roster, roster.obs, slot)
                    news[agent] = self._news(roster, outcomes, row)
        return obs, news

    def _cut(self, rosters: list[Roster]) -> tuple[_ByAgent, dict[str, News]]:
        """Truncate the live agents. Newcomers' decisions stay where they are, for `reset`."""
        obs, news = {}, {}
        for agent, (roster, slot) in self._live.items():
            obs[agent] = self._observe(roster, roster.obs, slot)
            news[agent] = News(0.0, False, True, self._info(roster, slot, acting=False))
        for roster in rosters:
            slots = range(roster.sanitizer.n_slots)
            live = np.array([self._named.get((roster, slot)) in self._live for slot in slots], bool)
            if (outcomes := roster.take_decisions(live)) is not None:
                for row, slot in enumerate(outcomes.slots.tolist()):
                    news[self._named[roster, slot]] = self._news(roster, outcomes, row, True)
            roster.abandon_outstanding()
        self._live = {}
        return obs, news

    def _observe(self, roster: Roster, tables: list[Array], row: int) -> Observation:
        observations = self._format(roster.behavior).observations
        obs = observations.row(tables, row)
        flatten = roster.behavior in self._flattened
        return spaces.flatten(observations.space, obs) if flatten else obs

    def _news(
        self, roster: Roster, outcomes: Outcomes, row: int, truncated: bool | None = None
    ) -> News:
        """`truncated` is None for an agent that goes on."""
        info = self._info(
            roster,
            outcomes.slots[row],
            acting=truncated is None,
            group_reward=outcomes.group_reward[row],
            initial_reward=outcomes.initial_reward[row],
        )
        return News(float(outcomes.reward[row]), truncated is False, truncated is True, info)

    def _info(self, roster: Roster, slot: int, *, acting: bool, **values: Any) -> dict[str, Any]:
        mask = None
        if roster.allowed is not None:
            allowed = roster.allowed[slot]
            form = self._format(roster.behavior).actions
            mask = form.single_mask(allowed if acting else np.ones_like(allowed))
        return agent_info(acting=acting, action_mask=mask, **values)
