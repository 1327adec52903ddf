"""What every view has: opening, closing, parameters, others, statistics and counts."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from unity_gym_bridge.core.arguments import check_choice, check_flag
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.errors import warn
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.envs.formats import Format, Formats
from unity_gym_bridge.envs.others import Others, Policies
from unity_gym_bridge.protocol.statistics import Stat
from unity_gym_bridge.runtime.control import Control, ManyBehaviors
from unity_gym_bridge.runtime.counts import Counts
from unity_gym_bridge.runtime.options import Parameters, PlayerOptions, Settings
from unity_gym_bridge.runtime.pool import UnityPool

if TYPE_CHECKING:
    from typing_extensions import Self

RENDER_MODES = ("rgb_array", "human")
RENDER_FPS = 10  # Unity's default: 50 physics steps a second, and a decision every fifth


class ViewOptions(PlayerOptions, total=False):
    """Keyword arguments of every view. docs/options.md explains each."""

    others: Policies
    flatten_actions: bool
    group_reward: Literal["add", "separate"] | None
    render_mode: Literal["rgb_array", "human"] | None


class View:
    """The part that is the same in every view."""

    render_mode: str | None

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        """Every behavior seen so far, or declared by `spec`."""
        return MappingProxyType(self._pool.behavior_specs)

    @property
    def package_version(self) -> str:
        """The version of the build's ML-Agents package, such as "2.0.1"; "" if it gave none."""
        # A player that is being relaunched has not said it yet.
        return max(seat.link.connection.package_version for seat in self._pool.seats)

    @property
    def parameters(self) -> Parameters:
        """The environment parameters that are set, and the same, in all players."""
        first, *rest = (seat.parameters for seat in self._pool.seats)
        shared = {key: v for key, v in first.items() if all(p.get(key) == v for p in rest)}
        return MappingProxyType(shared)

    @property
    def counts(self) -> Counts:
        """A snapshot of where every action and reward has gone."""
        return self._pool.counts

    def set_parameters(
        self, values: Parameters, players: int | Iterable[int] | None = None
    ) -> None:
        """Send environment parameters with the next step or reset.

        Most games read them when an episode begins, so a `reset` that comes first resets Unity.
        They last through resets and restarts.

        Args:
            values: Numbers or samplers, by name.
            players: The index or indices of the players to set them in; all by default.
        """
        self._pool.set_parameters(values, self._pool.choose_seats(players))

    def set_others(self, others: Policies) -> None:
        """Replace the policy of the agents that this view does not control, from the next step."""
        self._check_others(others)
        self._others.set(others)

    def pop_stats(self) -> dict[str, Stat | str]:
        """The statistics that the game has recorded since the last call, over all players."""
        return self._pool.stats.pop()

    def close(self) -> None:
        """End the players. Closing again does nothing."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> Literal[False]:
        self.close()
        return False

    @contextmanager
    def _opening(
        self, build: Any, control: Control, players: int, options: ViewOptions
    ) -> Iterator[None]:
        """Launch the players, and end them if the rest of the constructor fails."""
        rest: dict[str, Any] = dict(options)
        others, group_reward = rest.pop("others", None), rest.pop("group_reward", None)
        flatten_actions = check_flag("flatten_actions", rest.pop("flatten_actions", False))
        self.render_mode = rest.pop("render_mode", None)
        if self.render_mode is not None:
            self.render_mode = check_choice("render_mode", self.render_mode, *RENDER_MODES)
        if self.render_mode == "human":
            rest["graphics"] = True
        settings = Settings(rest, also_known=ViewOptions.__annotations__)
        self._formats = Formats(flatten_actions=flatten_actions, float_images=settings.float_images)
        self._control = control
        self._others = Others(others, self._formats)
        new_file = settings.record if settings.record and not settings.record.exists() else None
        try:
            with ExitStack() as unless_opened:
                self._pool = UnityPool(
                    build,
                    settings,
                    players=players,
                    control=control,
                    others=self._others,
                    group_reward=group_reward,
                )
                unless_opened.callback(self._pool.close)
                self._check_others(others)
                yield
                for roster in self._pool.seats[0].rosters.values():
                    self._others.warn_if_unplayed(roster)
                unless_opened.pop_all()
        except (TypeError, ValueError):
            if new_file is not None:  # or it would be in the way of the corrected call
                new_file.unlink(missing_ok=True)
            raise

    def _controlled(self) -> list[str]:
        return [name for name, slots in self._pool.controlled.items() if slots]

    def _check_others(self, others: Policies) -> None:
        """Refuse policies that could never run, and have the pool watch for mistyped names."""
        names = list(map(str, others)) if isinstance(others, Mapping) else []
        covered: list[str | None] = [*names] or [None]
        if others not in (None, {}) and not any(map(self._control.leaves_out, covered)):
            raise ValueError(
                f"others= would play nobody, as this env controls {names or 'every behavior'} "
                "itself. When you open it, choose its behaviors with behavior=, or pass others as "
                "a dict by behavior."
            )
        self._pool.expect_behaviors([*self._control.wanted, *names])

    def _first_frame(self) -> Array | None:
        if self.render_mode == "rgb_array":
            for name in self._controlled():
                observations = self._format(name).observations
                if observations.has_camera:
                    roster = self._pool.roster(self._pool.seats[0], name)
                    roster.reserve(1)
                    return observations.frame(roster.obs, 0)
        return None

    def _format(self, behavior: str) -> Format:
        return self._formats.of(behavior, self._pool.behavior_specs[behavior])

    def _render_metadata(self, behaviors: Iterable[str]) -> dict[str, Any]:
        """Offer `rgb_array` only where there is a camera to take it from."""
        if any(self._format(name).observations.has_camera for name in behaviors):
            return {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}
        if self.render_mode == "rgb_array":
            raise ValueError(
                'render_mode="rgb_array" shows a camera sensor, and these agents have none. Use '
                'render_mode="human" to watch the game in its own window.'
            )
        return {"render_modes": ["human"], "render_fps": RENDER_FPS}


class ViewMembers:
    """Gives an adapter the members that every view has, such as `counts` and `set_parameters`.

    Attributes:
        view: The env of this package that the adapter wraps.
    """

    view: Any

    def __del__(self) -> None:
        """Dropping an adapter must not close the env, as some versions of Gymnasium would."""

    def __getattr__(self, name: str) -> Any:
        if name in vars(View) and not name.startswith("_"):
            return getattr(self.view, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> Literal[False]:
        self.close()
        return False


def many_behaviors(behavior: str | Sequence[str] | None, options: ViewOptions) -> ManyBehaviors:
    """Who a view over several behaviors controls."""
    others = options.get("others")
    return ManyBehaviors(behavior, list(map(str, others)) if isinstance(others, Mapping) else [])


def reset_parameters(options: Mapping[str, Any] | None) -> Parameters | None:
    """The parameters in `reset`'s options. Other keys belong to wrappers and test suites."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f'options must be a dict such as {{"parameters": ...}}; got {options!r}.')
    for key in options or ():
        if key != "parameters" and difflib.get_close_matches(
            str(key).lower(), ["parameters"], 1, 0.7
        ):
            warn(f'reset() ignores options[{key!r}]. Did you mean "parameters"?')
    return None if options is None else options.get("parameters")


def agent_info(
    *,
    acting: bool,
    group_reward: float = 0.0,
    initial_reward: float = 0.0,
    restarted: bool = False,
    action_mask: Any = None,
) -> dict[str, Any]:
    """One agent's `info`, whose keys never change."""
    info = {
        "acting": acting,
        "group_reward": float(group_reward),
        "initial_reward": float(initial_reward),
        "restarted": restarted,
    }
    return info if action_mask is None else {**info, "action_mask": action_mask}
