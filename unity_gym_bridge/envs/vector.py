"""`make_vec`: every agent of a behavior as a row of a `gymnasium.vector.VectorEnv`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unity_gym_bridge.core.arguments import check_choice, check_count
from unity_gym_bridge.core.arrays import Array, BoolArray
from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.rows import Rows, RowStep
from unity_gym_bridge.envs.view import View, ViewOptions, reset_parameters
from unity_gym_bridge.runtime.control import OneBehavior
from unity_gym_bridge.runtime.roster import ALL_SLOTS
from unity_gym_bridge.runtime.seat import Until

if TYPE_CHECKING:
    from typing_extensions import Unpack


def make_vec(
    build: Any,
    *,
    players: int = 1,
    behavior: str | None = None,
    agents: int | None = None,
    uneven: Literal["pad", "raise"] = "pad",
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    **options: Unpack[ViewOptions],
) -> UnityVectorEnv:
    """Launch a build, and control all agents of one behavior as a Gymnasium vector environment.

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        players: How many copies of the build to run side by side.
        behavior: Which behavior to control, if the scene has several.
        agents: Rows per player. By default as many as `spec` says, or as ask at first.
        uneven: What to do with a row whose agent did not ask for a decision.
        autoreset_mode: Same-step by default, since Unity has already begun the next episode.
        **options: See docs/options.md.

    Example:
        >>> with make_vec("mock:ball", players=2) as envs:
        ...     obs, info = envs.reset(seed=0)
        ...     obs, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
        >>> rewards.shape
        (24,)
    """
    return UnityVectorEnv(
        build,
        players=players,
        behavior=behavior,
        agents=agents,
        uneven=uneven,
        autoreset_mode=autoreset_mode,
        **options,
    )


class UnityVectorEnv(View, VectorEnv[Observation, Any, Array]):
    """One row per agent: row `player * agents + slot`.

    Attributes:
        behavior: The full name of the agents' behavior.
        agents: Rows per player.
        autoreset_mode: As in `metadata`; TorchRL looks for it here.
    """

    def __init__(
        self,
        build: Any,
        *,
        players: int = 1,
        behavior: str | None = None,
        agents: int | None = None,
        uneven: Literal["pad", "raise"] = "pad",
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **options: Unpack[ViewOptions],
    ) -> None:
        self.closed = True  # until there is something to close
        self.autoreset_mode = _check_mode(autoreset_mode)
        pad = check_choice("uneven", uneven, "pad", "raise") == "pad"
        if agents is not None:
            agents = check_count("agents", agents)
        control = OneBehavior(behavior, slots=ALL_SLOTS)
        with self._opening(build, control, players, options):
            assert control.name is not None
            self.behavior = control.name
            self._rows = Rows(self._pool, self.behavior, agents, pad=pad)
            self.agents, self.num_envs = self._rows.per_player, self._rows.total
            if self.autoreset_mode is AutoresetMode.NEXT_STEP and self.agents > 1:
                raise ValueError(
                    f"Next-step autoreset would lose transitions here: it makes an agent sit out "
                    f"a step after its episode, and Unity cannot pause one of a player's "
                    f"{self.agents} agents. Use the default same-step mode, or disabled mode."
                )
            self._form = self._format(self.behavior)
            self.single_observation_space = self._form.observations.space
            self.single_action_space = self._form.actions.space
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)
            self.action_space = batch_space(self.single_action_space, self.num_envs)
            self.metadata = self._render_metadata([self.behavior])
            self.metadata["autoreset_mode"] = self.autoreset_mode
        self.closed = False
        self._started = False
        self._everyone = np.ones(self.num_envs, np.bool_)
        # Rows that show their last observation, while the next episode's first is held back.
        self._held: BoolArray | None = None
        self._held_obs: list[Array] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin episodes in every row, or in the ended rows of `options["reset_mask"]`.

        A player whose episodes have only just begun is left as it is. Otherwise Unity is reset,
        and so it is if parameters or side-channel messages wait, unless there is a mask. A seed
        relaunches each player, with `seed + i` for player i, unless it is unused and has that seed.
        """
        parameters = reset_parameters(options)
        mask = self._check_reset_mask(options)
        if mask is not None and not mask.all():
            if seed is not None or parameters is not None:
                raise ValueError(
                    "A seed or parameters restart the whole scene, so they cannot go with a "
                    "reset_mask that leaves rows out."
                )
            return self._reset_ended(mask)
        self._pool.reset(seed, parameters, partial=mask is not None and seed is None)
        super().reset(seed=None if seed is None else int(seed))
        self._started, self._held = False, None
        self._pool.advance(Until.DECISION)
        step = self._rows.collect()
        self._started = True
        return self._show(step)

    def step(self, actions: Any) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        """Act, and run each player to its next message with a decision for this behavior."""
        self._require_started()
        if self._held is not None and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded(
                f"The rows {np.flatnonzero(self._held).tolist()} have ended. With autoreset "
                'disabled, call reset(options={"reset_mask": terminated | truncated}) first.'
            )
        self._rows.give(self._form.actions, actions, held=self._held)
        self._pool.advance(Until.DECISION)
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        step = self._rows.collect(hold_ended=not same_step)
        self._held = None
        if step.ends and not same_step:
            self._held = step.terminated | step.truncated
            self._held_obs = self._rows.observations()
            for rows, ends in step.ends:
                for table, last in zip(self._held_obs, ends.obs, strict=True):
                    table[rows] = last
        obs, info = self._show(step)
        if step.ends and same_step:
            self._add_final(step, info)
        return obs, step.reward, step.terminated, step.truncated, info

    def render(self) -> tuple[Any, ...] | None:
        """In `rgb_array` mode, the first camera's frame for each row."""
        if self.render_mode != "rgb_array":
            return None
        tables = self._observations()
        return tuple(self._form.observations.frame(tables, row) for row in range(self.num_envs))

    def close(self, **kwargs: Any) -> None:
        """End the players. Closing again does nothing."""
        if not self.closed:
            self._pool.close()
            self.closed = True

    def __del__(self) -> None:
        """Leave a dropped env's players to their own clean-up, as every other view does."""

    def _require_started(self) -> None:
        self._pool.require_running()
        if not self._started:
            raise ResetNeeded("Call reset() for all rows before anything else.")

    def _check_reset_mask(self, options: Mapping[str, Any] | None) -> BoolArray | None:
        if options is None or options.get("reset_mask") is None:
            return None
        mask = np.asarray(options["reset_mask"])
        if mask.shape != (self.num_envs,) or mask.dtype != np.bool_:
            raise ValueError(
                f"reset_mask must be bool with shape ({self.num_envs},); got {mask.dtype} with "
                f"shape {mask.shape}."
            )
        return mask

    def _reset_ended(self, mask: BoolArray) -> tuple[Observation, dict[str, Any]]:
        self._require_started()
        held = np.zeros(self.num_envs, np.bool_) if self._held is None else self._held
        live = mask & ~held & self._rows.in_episode()
        if live.any():
            raise ValueError(
                f"The rows {np.flatnonzero(live).tolist()} are in mid-episode, and Unity cannot "
                "reset single agents. Reset only rows that have ended, or all rows."
            )
        held = held & ~mask
        self._held = held if held.any() else None
        return self._show(self._rows.release(mask, still_held=held))

    def _observations(self) -> list[Array]:
        tables = self._rows.observations()
        if self._held is not None:
            for table, last in zip(tables, self._held_obs, strict=True):
                table[self._held] = last[self._held]
        return tables

    def _show(self, step: RowStep) -> tuple[Observation, dict[str, Any]]:
        allowed = self._rows.allowed()
        if allowed is not None and self._held is not None:
            allowed[self._held] = 1
        obs = self._form.observations.pack(self._observations(), (self.num_envs,))
        return obs, self._info(step, allowed, valid=self._everyone)

    def _info(self, step: RowStep, allowed: Array | None, valid: BoolArray) -> dict[str, Any]:
        info: dict[str, Any] = {
            "acting": step.acting,
            "group_reward": step.group_reward,
            "initial_reward": step.initial_reward,
            "restarted": step.restarted,
        }
        if allowed is not None:
            info["action_mask"] = self._form.actions.batch_mask(allowed)
        for key in tuple(info):
            info["_" + key] = valid.copy()
        return info

    def _add_final(self, step: RowStep, info: dict[str, Any]) -> None:
        ended = step.terminated | step.truncated
        final_obs = np.full(self.num_envs, None, object)
        final = RowStep(self.num_envs)
        final.restarted = step.restarted & ended
        for rows, ends in step.ends:
            final.group_reward[rows] = ends.outcomes.group_reward
            for row, obs in zip(
                rows.tolist(), self._form.observations.split(ends.obs, len(rows)), strict=True
            ):
                final_obs[row] = obs
        allowed = self._rows.all_allowed()
        info.update(
            final_obs=final_obs,
            _final_obs=ended.copy(),
            final_info=self._info(final, allowed, valid=ended),
            _final_info=ended,
        )


def _check_mode(mode: AutoresetMode | str) -> AutoresetMode:
    def spelling(text: str) -> str:
        return "".join(filter(str.isalpha, text.lower()))

    for known in AutoresetMode:
        if mode is known or (isinstance(mode, str) and spelling(mode) == spelling(known.name)):
            return known
    raise ValueError(
        f'autoreset_mode must be an AutoresetMode, "same_step", "next_step" or "disabled"; got '
        f"{mode!r}."
    )
