"""A Tianshou collector that stores only the agents' real transitions."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.tally import EpisodeTally
from unity_gym_bridge.envs.view import advise_on_padding, layers

with needs_extra("tianshou"):
    from tianshou.data import Batch, Collector


def exact(policy: Any, env: Any, buffer: Any = None, **options: Any) -> ExactCollector:
    """Use in place of `Collector(...)`, so that the buffer holds only real decisions.

    The policy runs only for agents that asked. `n_step` and episode lengths count decisions, and
    returns include the initial reward. `n_episode` takes the first episodes to begin, while the
    policy goes on playing the other agents.

    Use it for training and for testing. A decision whose outcome comes later is stored by a later
    `collect`.

    Args:
        policy: A policy or an algorithm.
        env: From `tianshou.make`, with or without vector wrappers.
        buffer: As for `Collector`.
        **options: The other arguments of `Collector`.
    """
    if not hasattr(env, "get_env_attr"):
        raise TypeError(
            "Call exact(policy, envs, buffer) in place of Collector(policy, envs, buffer), with "
            f"envs from tianshou.make(); got {env!r:.80}."
        )
    view = layers(env)[-1]
    collector = ExactCollector(policy, env, buffer, **options)
    advise_on_padding(view, None)
    return collector


class ExactCollector(Collector):  # type: ignore[misc]
    """Keeps each decision until its outcome arrives, in this `collect` or a later one."""

    _obs: Any = None

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> tuple[Array, Array]:
        """Reset every row, and forget the decisions that had no outcome yet."""
        obs, info = super().reset_env(gym_reset_kwargs)
        self._obs, self._info = obs.copy(), info.copy()
        self._waiting: list[tuple[IntArray, Array, Any]] = []  # rows, observations and choices
        self._running: BoolArray = np.zeros(self.env_num, np.bool_)
        self._memory: Any = None  # a recurrent policy's state, for every row
        self._tally = EpisodeTally(self.env_num)
        return obs, info

    def _collect(
        self,
        n_step: int | None = None,
        n_episode: int | None = None,
        random: bool = False,
        render: float | None = None,
        gym_reset_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if self._obs is None:
            raise ValueError("Call reset() first, or pass reset_before_collect=True.")
        stats = self.collect_stats_class()
        kept = np.full(self.env_num, not n_episode)  # the rows whose episodes are stored
        while stats.n_collected_steps < (n_step or np.inf) and (
            stats.n_collected_episodes < (n_episode or np.inf)
        ):
            actions = self._decide(random)
            if n_episode:
                # Not the first to end, which would favor short episodes.
                room = n_episode - stats.n_collected_episodes - kept.sum()
                kept[np.flatnonzero(self._running & ~kept)[:room]] = True
            ended = self._step(actions, kept, stats, whole_episodes=bool(n_episode))
            if render:
                self.env.render()
                time.sleep(render)
            if len(ended):
                self._begin_again(ended, gym_reset_kwargs or {})
                kept[ended] = not n_episode
        self.collect_step += stats.n_collected_steps
        self.collect_episode += stats.n_collected_episodes
        if n_episode:
            self.reset_env(gym_reset_kwargs)
        return stats

    def _decide(self, random: bool) -> Array:
        """The policy's actions for the rows that ask, and zeros, which Unity ignores, elsewhere."""
        rows, space = np.flatnonzero(_column(self._info, "acting")), self.action_space[0]
        actions = np.zeros((self.env_num, *space.shape), space.dtype)
        if not len(rows):
            return actions
        obs, info = self._obs[rows], self._info[rows]
        memory = None if self._memory is None else self._memory[rows].state
        choices = self._compute_action_policy_hidden(random, rows, obs, info, memory)
        if choices.hidden_state is not None:
            remembered = Batch(state=choices.hidden_state)
            if self._memory is None:
                self._memory = remembered[np.zeros(self.env_num, int)].empty_()
            self._memory[rows] = remembered
        self._waiting.append((rows, obs, choices))
        self._running[rows] = True
        self._tally.add(rows, _column(info, "initial_reward"))
        # Widen the type, so that the view sees and refuses a fractional choice.
        actions = actions.astype(np.result_type(actions, choices.act_normalized))
        actions[rows] = choices.act_normalized.reshape(actions[rows].shape)
        return actions

    def _step(self, actions: Array, kept: BoolArray, stats: Any, whole_episodes: bool) -> IntArray:
        """Store the decisions that this step answers, and return the rows that ended."""
        self._obs, reward, terminated, truncated, self._info = self.env.step(actions)
        done = terminated | truncated
        answered = done | _column(self._info, "acting")
        waiting, self._waiting = self._waiting, []
        for rows, obs, choices in waiting:
            if (later := ~answered[rows]).any():
                self._waiting.append((rows[later], obs[later], choices[later]))
            if not (now := ~later & kept[rows]).any():
                continue
            own, chosen = rows[now], choices if now.all() else choices[now]
            step = Batch(
                obs=obs[now],
                dist=chosen.dist,
                act=chosen.act,
                policy=chosen.policy_entry,
                obs_next=self._obs[own],
                rew=reward[own],
                terminated=terminated[own],
                truncated=truncated[own],
                done=done[own],
                info=self._info[own],
            )
            self.run_on_step_hook(chosen, step)
            self._store(own, step, stats, whole_episodes)
        return np.flatnonzero(done)

    def _store(self, rows: IntArray, step: Any, stats: Any, whole_episodes: bool) -> None:
        stats.update_at_step_batch(step)
        step.pop("dist")
        last, _, _, first = self.buffer.add(step, buffer_ids=rows)
        self._tally.add(rows, step.rew, decisions=1)
        for index in np.flatnonzero(step.done):
            places = self.buffer.get_buffer_indices(int(first[index]), int(last[index]) + 1)
            episode = self.buffer[places]
            for key, values in (self.run_on_episode_done(episode) or {}).items():
                if not whole_episodes:
                    raise ValueError(
                        f"on_episode_done_hook adds {key!r} to the buffer, which needs whole "
                        "episodes. Collect with n_episode=."
                    )
                self.buffer.set_array_at_key(values, key, index=places)
                episode.set_array_at_key(values, key)
            totals = self._tally.end(rows[[index]])
            stats.update_at_episode_done(episode, totals.returns[0])
            stats.lens[-1] = totals.lengths[0]  # the buffer may have been emptied since it began

    def _begin_again(self, rows: IntArray, reset_options: dict[str, Any]) -> None:
        self._obs[rows], self._info[rows] = self.env.reset(env_id=rows, **reset_options)
        self._running[rows] = False
        self._tally.end(rows)
        if self._memory is not None:
            self._memory.empty_(rows)


def _column(infos: Array, key: str) -> Array:
    return np.array([info[key] for info in infos])
