"""`make`: one agent as a `gymnasium.Env`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.view import (
    RENDER_FPS,
    RENDER_MODES,
    View,
    ViewOptions,
    agent_info,
    reset_parameters,
)
from unity_gym_bridge.runtime.control import OneBehavior
from unity_gym_bridge.runtime.roster import Outcomes
from unity_gym_bridge.runtime.seat import Until

if TYPE_CHECKING:
    from typing_extensions import Unpack


def make(build: Any, *, behavior: str | None = None, **options: Unpack[ViewOptions]) -> UnityEnv:
    """Launch a build, and control one of its agents as a Gymnasium environment.

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        behavior: Whose agent to control, if the scene has several behaviors.
        **options: See docs/options.md.

    Example:
        >>> with make("mock:line") as env:
        ...     obs, info = env.reset(seed=0)
        ...     obs, reward, terminated, truncated, info = env.step(env.action_space.sample())
    """
    return UnityEnv(build, behavior=behavior, **options)


class UnityEnv(View, gymnasium.Env[Observation, Any]):
    """One Unity agent. A step runs to its next decision or its end, so no step is padded.

    Attributes:
        behavior: The full name of the agent's behavior.
    """

    metadata = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}  # noqa: RUF012

    def __init__(
        self, build: Any, *, behavior: str | None = None, **options: Unpack[ViewOptions]
    ) -> None:
        control = OneBehavior(behavior, slots=1)
        with self._opening(build, control, 1, options):
            assert control.name is not None
            self.behavior = control.name
            self._roster = self._pool.roster(self._pool.seats[0], self.behavior)
            self._form = self._format(self.behavior)
            self.observation_space = self._form.observations.space
            self.action_space = self._form.actions.space
            self.metadata = self._render_metadata([self.behavior])
        self._in_episode = False
        self._shown = self._roster.obs

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode.

        After opening, or after an episode's end, this picks up the episode that Unity has already
        begun. In mid-episode, or if parameters or side-channel messages wait, it resets Unity. A
        seed relaunches the player, unless it is unused and has that seed.
        """
        self._pool.reset(seed, reset_parameters(options))
        super().reset(seed=None if seed is None else int(seed))
        self._in_episode = False
        self._pool.advance(Until.DECISION)
        self._in_episode = True
        obs, _, info = self._show_decision()
        return obs, info

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Act, and run to the agent's next decision or the end of its episode."""
        self._pool.require_running()
        if not self._in_episode:
            raise ResetNeeded("Call reset() before step(), and again when an episode has ended.")
        roster = self._roster
        allowed = None if roster.allowed is None else roster.allowed[:1]
        roster.give(self._form.actions.decode(action, (), allowed))
        self._pool.advance(Until.ANY_END)
        if not roster.has_ends:
            obs, reward, info = self._show_decision()
            return obs, reward, False, False, info
        (end,) = roster.take_ends()
        self._in_episode = False
        self._shown = end.obs
        truncated = bool(end.truncated[0])
        info = self._info(end.outcomes, acting=False, restarted=end.restarted)
        obs = self._form.observations.row(end.obs, 0)
        return obs, float(end.outcomes.reward[0]), not truncated, truncated, info

    def render(self) -> Any:
        """In `rgb_array` mode, the first camera's frame. In `human` mode Unity has a window."""
        if self.render_mode == "rgb_array":
            return self._form.observations.frame(self._shown, 0)
        return None

    def _show_decision(self) -> tuple[Observation, float, dict[str, Any]]:
        decision = self._roster.take_decisions()
        assert decision is not None
        self._shown = self._roster.obs
        obs = self._form.observations.row(self._shown, 0)
        return obs, float(decision.reward[0]), self._info(decision, acting=True)

    def _info(self, outcomes: Outcomes, *, acting: bool, restarted: bool = False) -> dict[str, Any]:
        mask = None
        if (allowed := self._roster.allowed) is not None:
            mask = self._form.actions.single_mask(
                allowed[0] if acting else np.ones_like(allowed[0])
            )
        return agent_info(
            acting=acting,
            group_reward=outcomes.group_reward[0],
            initial_reward=outcomes.initial_reward[0],
            restarted=restarted,
            action_mask=mask,
        )
