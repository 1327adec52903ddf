"""`make_pool`: who asks and who ended, from whichever players are ready. Exact for any scene."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.error import ResetNeeded

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.envs.observations import Observation
from unity_gym_bridge.envs.view import View, ViewOptions, many_behaviors, reset_parameters
from unity_gym_bridge.runtime.control import only_match
from unity_gym_bridge.runtime.roster import Outcomes, Roster
from unity_gym_bridge.runtime.seat import Until

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, eq=False)
class Decisions:
    """The n agents of one behavior that ask for an action. The arrays are the caller's.

    Attributes:
        slots: (n,) numbers that are unique within the behavior, over all players.
        players: (n,) whose player each is in.
        obs: A batch in the behavior's observation space.
        action_mask: int8 (n, choices) with 1 for allowed; None without discrete actions.
        reward: (n,) what followed each slot's last action; 0 where `first`.
        first: (n,) whether this decision begins an episode.
        initial_reward: (n,) what came with a first decision. It is part of Unity's own return.
        group_reward: (n,) the group's reward since each slot's last entry.
    """

    slots: IntArray
    players: IntArray
    obs: Observation
    action_mask: Array | None
    reward: Array
    first: BoolArray
    initial_reward: Array
    group_reward: Array

    def __len__(self) -> int:
        return len(self.slots)


@dataclass(frozen=True, eq=False)
class Terminals:
    """The n agents of one behavior whose episodes ended. The arrays are the caller's.

    Attributes:
        slots: (n,) as in `Decisions`. A slot that is in both ended first.
        players: (n,) whose player each is in.
        obs: The last observations.
        reward: (n,) what followed each slot's last action.
        terminated: (n,) whether the episode came to its own end.
        truncated: (n,) whether it was cut short instead.
        restarted: (n,) whether that was because its player crashed or froze, and was replaced.
        group_reward: (n,) the group's reward since each slot's last entry.
    """

    slots: IntArray
    players: IntArray
    obs: Observation
    reward: Array
    terminated: BoolArray
    truncated: BoolArray
    restarted: BoolArray
    group_reward: Array

    def __len__(self) -> int:
        return len(self.slots)


class PoolStep(NamedTuple):
    """One behavior's news. Read `terminals` first. Either part can be empty."""

    decisions: Decisions
    terminals: Terminals


def make_pool(
    build: Any,
    *,
    players: int = 1,
    behavior: str | Sequence[str] | None = None,
    **options: Unpack[ViewOptions],
) -> UnityPoolEnv:
    """Launch copies of a build, and serve their agents as they ask, with no padding.

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        players: How many copies to run side by side. A slow one does not hold up the rest.
        behavior: The behaviors to control. By default, all that `others` does not name.
        **options: See docs/options.md.

    Example:
        >>> with make_pool("mock:ball", players=2) as pool:
        ...     for _ in range(10):
        ...         steps = pool.recv()
        ...         pool.send({name: np.zeros((len(s.decisions), 2)) for name, s in steps.items()})
    """
    return UnityPoolEnv(build, players=players, behavior=behavior, **options)


class UnityPoolEnv(View):
    """Sparse access to many players. It needs no `reset` after opening.

    Attributes:
        players: How many there are. Slot s is in player `s % players`.
    """

    def __init__(
        self,
        build: Any,
        *,
        players: int = 1,
        behavior: str | Sequence[str] | None = None,
        **options: Unpack[ViewOptions],
    ) -> None:
        with self._opening(build, many_behaviors(behavior, options), players, options):
            self.players = len(self._pool.seats)
            self.metadata = self._render_metadata(self.behaviors)
        # The decisions that recv() has given out and send() has not answered, in that order.
        self._waiting: list[Roster] = []
        self._has_received = False

    @property
    def behaviors(self) -> list[str]:
        """The behaviors that this view controls, of those seen so far or declared by `spec`."""
        return self._controlled()

    def observation_space(self, behavior: str) -> Space[Any]:
        """The space of one agent of this behavior."""
        return self._format(self._resolve(behavior)).observations.space

    def action_space(self, behavior: str) -> Space[Any]:
        """The space of one agent of this behavior."""
        return self._format(self._resolve(behavior)).actions.space

    def reset(
        self,
        *,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        players: int | Iterable[int] | None = None,
    ) -> None:
        """Begin new episodes in these players, or in all. `recv` gives their first decisions.

        Running episodes are dropped without a terminal. Seeds and `options={"parameters": ...}`
        work as in `make_vec`.
        """
        seats = self._pool.reset(
            seed, reset_parameters(options), seats=self._pool.choose_seats(players)
        )
        restarting = {seat.index for seat in seats}
        self._waiting = [roster for roster in self._waiting if roster.player not in restarting]

    def recv(self) -> dict[str, PoolStep]:
        """Wait until any player has news, and return that of all that are ready, by behavior."""
        self._pool.require_running()
        self._pool.advance(Until.ANY_END, first_ready=True)
        news = defaultdict(list)
        for seat in self._pool.seats:
            for name, roster in seat.rosters.items():
                if roster.has_news and not seat.running:
                    news[name].append(roster)
        if not news:
            raise RuntimeError(
                "Every player is waiting for actions. Answer the last recv() with send() first."
            )
        self._has_received = True
        return {
            name: PoolStep(self._take_decisions(name, rosters), self._take_terminals(name, rosters))
            for name, rosters in sorted(news.items())
        }

    def send(self, actions: Mapping[str, Any], slots: Mapping[str, Any] | None = None) -> None:
        """Answer decisions, without waiting for the players. If this raises, nothing was sent.

        Args:
            actions: For each behavior that asked, a batch with one row per decision, in the order
                in which `recv` gave them.
            slots: For each behavior, the slot that each row is for. This allows any order, and
                answering only some players; each of those needs all of its actions.
        """
        self._pool.require_running()
        if not self._has_received:
            raise ResetNeeded("Call recv() before send(), to learn which agents ask.")
        actions = self._by_behavior("actions", actions)
        rosters = self._waiting
        order: dict[str, IntArray] = {}
        if slots is not None:
            rosters, order = self._locate(self._by_behavior("slots", slots))
        checked = []
        for name in sorted({*actions, *(roster.behavior for roster in rosters)}):
            own = [roster for roster in rosters if roster.behavior == name]
            checked.append((own, self._check(name, own, actions, order.get(name))))
        for own, batch in checked:
            start = 0
            for roster in own:
                start, rows = start + len(roster.asking), slice(start, start + len(roster.asking))
                roster.give(batch.select(rows))
        self._waiting = [roster for roster in self._waiting if roster.unanswered]
        self._pool.dispatch(Until.ANY_END)

    def render(self) -> Array | None:
        """In `rgb_array` mode, what the first agent with a camera sees."""
        return self._first_frame()

    def _resolve(self, behavior: str) -> str:
        name = only_match(behavior, self.behaviors) if isinstance(behavior, str) else None
        if name is None:
            raise ValueError(f"This pool controls {self.behaviors}, and not {behavior!r}.")
        return name

    def _by_behavior(self, what: str, values: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise TypeError(
                f"{what} must be a dict by behavior, with keys from {self.behaviors}; got "
                f"{type(values).__name__}. Nothing was sent."
            )
        resolved = {self._resolve(name): value for name, value in values.items()}
        if len(resolved) < len(values):
            raise ValueError(f"{what} names a behavior twice: {list(values)}. Nothing was sent.")
        return resolved

    def _numbers(self, roster: Roster, slots: IntArray) -> IntArray:
        return slots * self.players + roster.player

    def _asking(self, rosters: Sequence[Roster]) -> IntArray:
        return _join([self._numbers(roster, roster.asking) for roster in rosters], np.intp)

    def _locate(self, slots: dict[str, Any]) -> tuple[list[Roster], dict[str, IntArray]]:
        """The rosters that these slots answer, and the row that holds each of their actions."""
        given = {name: np.asarray(values).reshape(-1) for name, values in slots.items()}
        for name, values in given.items():
            asking = self._asking([r for r in self._waiting if r.behavior == name])
            if len(stray := np.setdiff1d(values, asking)):
                raise ValueError(
                    f"The slots {stray.tolist()} of {name!r} did not ask for a decision; "
                    f"{asking.tolist()} did. Nothing was sent."
                )
            if len(np.unique(values)) < len(values):
                raise ValueError(f"slots names a slot of {name!r} twice. Nothing was sent.")
        players = {slot % self.players for values in given.values() for slot in values.tolist()}
        rosters = [roster for roster in self._waiting if roster.player in players]
        order = {}
        for name in {roster.behavior for roster in rosters}:
            asking = self._asking([roster for roster in rosters if roster.behavior == name])
            values = given.get(name, asking[:0])
            if len(missing := np.setdiff1d(asking, values)):
                raise ValueError(
                    f"The slots {missing.tolist()} of {name!r} asked for a decision, but got no "
                    "action. A player needs all of its actions at once. Nothing was sent."
                )
            by_slot = values.argsort()
            order[name] = by_slot[values[by_slot].searchsorted(asking)]
        return rosters, order

    def _check(
        self, name: str, rosters: list[Roster], actions: dict[str, Any], order: IntArray | None
    ) -> Actions:
        count = sum(len(roster.asking) for roster in rosters)
        if name not in actions:
            raise ValueError(
                f"{count} agents of {name!r} asked for a decision, but got no action. Nothing was "
                "sent."
            )
        if not count and _is_empty(actions[name]):
            return Actions.zeros(self._pool.behavior_specs[name].actions, 0)
        if not count:
            raise ValueError(
                f"No agent of {name!r} waits for an action. Answer each recv() once, with a row "
                "for each of its decisions. Nothing was sent."
            )
        allowed = self._allowed(name, rosters)
        if allowed is not None and order is not None:
            allowed = allowed[order.argsort()]
        try:
            return self._format(name).actions.decode(actions[name], (count,), allowed, order)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{count} agents of {name!r} wait for an action. {error}") from None

    def _allowed(self, name: str, rosters: Sequence[Roster]) -> Array | None:
        choices = sum(self._pool.behavior_specs[name].actions.discrete_branches)
        masks = [roster.allowed[roster.asking] for roster in rosters if roster.allowed is not None]
        return _join(masks, np.int8, (choices,)) if choices else None

    def _take_decisions(self, name: str, rosters: list[Roster]) -> Decisions:
        taken = [(roster, roster.take_decisions()) for roster in rosters]
        parts = [(roster, outcomes) for roster, outcomes in taken if outcomes is not None]
        asking = [roster for roster, _ in parts]
        self._waiting += asking
        outcomes = self._merge(parts)
        obs = [[table[roster.asking] for table in roster.obs] for roster in asking]
        return Decisions(
            outcomes.slots,
            outcomes.slots % self.players,
            self._pack(rosters[0], obs, len(outcomes.slots)),
            self._format(name).batch_mask(self._allowed(name, asking)),
            outcomes.reward,
            ~outcomes.closes,
            outcomes.initial_reward,
            outcomes.group_reward,
        )

    def _take_terminals(self, name: str, rosters: list[Roster]) -> Terminals:
        parts = [(roster, ends) for roster in rosters for ends in roster.take_ends()]
        outcomes = self._merge([(roster, ends.outcomes) for roster, ends in parts])
        truncated = _join([ends.truncated for _, ends in parts], np.bool_)
        return Terminals(
            outcomes.slots,
            outcomes.slots % self.players,
            self._pack(rosters[0], [ends.obs for _, ends in parts], len(truncated)),
            outcomes.reward,
            ~truncated,
            truncated,
            _join([np.full(len(ends.truncated), ends.restarted) for _, ends in parts], np.bool_),
            outcomes.group_reward,
        )

    def _merge(self, parts: Sequence[tuple[Roster, Outcomes]]) -> Outcomes:
        return Outcomes(
            _join([self._numbers(roster, part.slots) for roster, part in parts], np.intp),
            _join([part.closes for _, part in parts], np.bool_),
            _join([part.reward for _, part in parts], np.float64),
            _join([part.initial_reward for _, part in parts], np.float64),
            _join([part.group_reward for _, part in parts], np.float64),
        )

    def _pack(self, like: Roster, parts: list[list[Array]], rows: int) -> Observation:
        sensors = [
            _join([part[index] for part in parts], table.dtype, table.shape[1:])
            for index, table in enumerate(like.obs)
        ]
        return self._format(like.behavior).observations.pack(sensors, (rows,))


def _is_empty(actions: Any) -> bool:
    if isinstance(actions, (Mapping, tuple)):
        return all(map(_is_empty, actions.values() if isinstance(actions, Mapping) else actions))
    return np.size(actions) == 0


def _join(parts: list[Array], dtype: Any, shape: tuple[int, ...] = ()) -> Array:
    """Concatenate arrays that nobody else holds."""
    if not parts:
        return np.empty((0, *shape), dtype)
    return np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts), dtype)
