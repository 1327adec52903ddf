"""The one loop that resets and steps players, for one or many."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from gymnasium.error import ResetNeeded

from unity_gym_bridge.core.arguments import check_choice, check_count
from unity_gym_bridge.core.errors import (
    Notices,
    PlayerExitedError,
    PlayerTimeoutError,
    SceneMismatchError,
    UnityError,
    warn,
)
from unity_gym_bridge.protocol.parameters import check_parameters
from unity_gym_bridge.protocol.statistics import Statistics
from unity_gym_bridge.runtime import registry
from unity_gym_bridge.runtime.builds import resolve_build
from unity_gym_bridge.runtime.checks import KnownBehaviors
from unity_gym_bridge.runtime.control import Control, matching
from unity_gym_bridge.runtime.counts import Counts
from unity_gym_bridge.runtime.link import PlayerLink, Results, Stage
from unity_gym_bridge.runtime.options import SEED_RANGE, Parameters, Settings
from unity_gym_bridge.runtime.roster import OthersPolicy, Roster
from unity_gym_bridge.runtime.seat import Seat, Until
from unity_gym_bridge.transport.base import wait_for_any

_MISSING_BEHAVIOR_NOTICE_SECONDS = 3.0
_MISSING_BEHAVIOR_NOTICE_MESSAGES = 200


class UnityPool:
    """Players of one build, started and stepped side by side from one thread.

    A view takes news from the rosters, gives them actions, and calls `advance`. Messages that do
    not concern it are answered here.
    """

    def __init__(
        self,
        build: Any,
        settings: Settings,
        *,
        players: int,
        control: Control,
        others: OthersPolicy,
        group_reward: str | None = None,
    ) -> None:
        players = check_count("players", players)
        if group_reward is not None:
            group_reward = check_choice("group_reward", group_reward, "add", "separate")
        self.settings = settings
        self.stats = Statistics()
        self.seats: list[Seat] = []
        self._build = resolve_build(build, settings, players)
        self._known = KnownBehaviors(self._build, settings)
        self.behavior_specs = self._known.specs
        self._control, self._others, self._group_reward = control, others, group_reward
        self._counts = Counts()
        self.notices = Notices()
        self._failed = self._closed = self._opened = self._interrupted = False
        self._expected: Sequence[str] = ()
        self._messages_until_notice = 0
        registry.register(self, repr(build))
        try:
            self.controlled = control.admit(list(self.behavior_specs)) if settings.spec else {}
            if self.controlled and not any(self.controlled.values()):
                raise ValueError(
                    f"The view would control {control.describe()}, but the spec has only "
                    f"{list(self.controlled)}."
                )
            for index, channels in enumerate(settings.side_channels(players)):
                seed = (settings.seed + index) % SEED_RANGE
                parameters = dict(settings.parameters)
                self.seats.append(Seat(index, seed, parameters, channels, self._open_link))
            self.advance(Until.DECISION)
        except BaseException:
            self.close()
            raise
        self._opened = True

    @property
    def counts(self) -> Counts:
        rosters = (roster for seat in self.seats for roster in seat.rosters.values())
        outstanding = sum(roster.outstanding for roster in rosters)
        return dataclasses.replace(self._counts, outstanding=outstanding)

    def count_ignored(self, actions: int) -> None:
        self._counts.actions_given += actions
        self._counts.ignored += actions

    def roster(self, seat: Seat, behavior: str) -> Roster:
        """A known behavior's roster, even if this player has yet to show the behavior."""
        if behavior not in seat.rosters:
            seat.rosters[behavior] = Roster(
                behavior,
                self.behavior_specs[behavior],
                player=seat.index,
                controlled=self.controlled[behavior],
                counts=self._counts,
                float_images=self.settings.float_images,
                add_group_reward=self._group_reward == "add",
                limits=self.settings.limits,
            )
        return seat.rosters[behavior]

    def expect_behaviors(self, typed: Sequence[str]) -> None:
        """Point out names that match no behavior: at once with a spec, or else after a while."""
        self._expected, self._messages_until_notice = typed, _MISSING_BEHAVIOR_NOTICE_MESSAGES
        if self.settings.spec is not None and (problem := self._unmatched_names()):
            raise ValueError(problem)

    def choose_seats(self, players: int | Iterable[int] | None) -> list[Seat]:
        if players is None:
            return self.seats
        indices = list(players) if isinstance(players, Iterable) else [players]
        for index in indices:
            if check_count("players", index, 0) >= len(self.seats):
                raise ValueError(f"There is no player {index}; the last is {len(self.seats) - 1}.")
        return [self.seats[index] for index in indices]

    def set_parameters(self, values: Parameters, seats: Sequence[Seat]) -> None:
        self._require_open()
        checked = check_parameters(values)
        for seat in seats:
            seat.link.connection.set_parameters(checked)
            seat.parameters.update(checked)
            seat.unused = False

    def reset(
        self,
        seed: int | None = None,
        parameters: Parameters | None = None,
        *,
        carry_on: bool = False,
        partial: bool = False,
        seats: Sequence[Seat] | None = None,
    ) -> Sequence[Seat]:
        """Head for the start of new episodes, which `advance` reaches. Returns the seats reset.

        Args:
            seed: Relaunches each player, unless it is unused and has its seed already.
            parameters: Set first; Unity is then always reset.
            carry_on: Leave running episodes alone, as the view has ended them for itself.
            partial: Only ended episodes are meant, so what is queued waits for the next step.
                Otherwise it takes a reset of Unity, to apply to the episodes that this returns.
            seats: The players to reset; all of them by default, and after an error.
        """
        self._require_open()
        if seed is not None:
            seed = check_count("seed", seed, 0)
        if parameters is not None:
            self.set_parameters(parameters, self.seats if seats is None else seats)
        if seats is None or self._failed:
            seats = self.seats
        must_reset = set(seats if self._failed or parameters is not None else ())
        if not partial and self._build.recording_format > 1:
            for seat in seats:
                if seat.link.connection.has_queued:
                    seat.unused = False
                    must_reset.add(seat)
        seeds = {seat: self._seed_for_relaunch(seat, seed) for seat in seats}
        self._guarded(self._reset, seeds, seed, must_reset, carry_on)
        self._interrupted = False
        return seats

    def _reset(
        self, seeds: dict[Seat, int | None], seed: int | None, must_reset: set[Seat], carry_on: bool
    ) -> None:
        _close_all([seat for seat, new_seed in seeds.items() if new_seed is not None])
        for seat, new_seed in seeds.items():
            if new_seed is not None:
                seat.relaunch(new_seed)
            elif seat in must_reset:
                seat.reset_unity()
            elif not carry_on:
                as_launched = seed is not None and self._is_as_launched(seat, seed)
                if as_launched or not (seat.shown or seat.mid_episode):
                    seat.pick_up()
                else:
                    seat.reset_unity()
            seat.shown = True

    def require_running(self) -> None:
        """Raise unless the view may give actions."""
        self._require_open()
        if self._failed:
            raise ResetNeeded("The last call failed or was interrupted. Call reset() to go on.")

    def fail(self, message: str) -> NoReturn:
        """Raise for a message that the view cannot deliver. The next reset writes it off."""
        self._failed = True
        raise SceneMismatchError(message)

    def dispatch(self, until: Until) -> None:
        """Let every player that needs nothing more from the view go on."""
        self._guarded(self._dispatch, until)

    def advance(self, until: Until, *, first_ready: bool = False) -> None:
        """Run until every player has stopped for the view, or with `first_ready` until one has."""
        self._guarded(self._advance, until, first_ready)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """Remember if this fails part-way, so that only a reset can follow."""
        self._failed = True
        try:
            work(*arguments)
        except BaseException as error:
            self._interrupted |= not isinstance(error, Exception)
            raise
        self._failed = False

    def _dispatch(self, until: Until) -> None:
        for seat in self.seats:
            if not seat.running and not seat.stops(until):
                seat.resume(self._others)

    def _advance(self, until: Until, first_ready: bool) -> None:
        self._dispatch(until)
        running = [seat for seat in self.seats if seat.running]
        clocks = dict.fromkeys(running, time.monotonic())
        while running:
            ready = first_ready and any(not s.running and s.has_news for s in self.seats)
            patience = 0.0 if ready else min(map(self._patience, running))
            if len(running) > 1 and patience:
                transports = [seat.link.transport for seat in running]
                wait_for_any(transports, None if patience == math.inf else patience)
                patience = 0.0
            for seat in running:
                try:
                    playing = seat.link.stage is Stage.PLAYING
                    self._serve(seat, patience, until)
                    if playing and seat.running:
                        self._charge(seat, time.monotonic() - clocks[seat])
                except (PlayerExitedError, PlayerTimeoutError) as error:
                    self._restart(seat, error)
                clocks[seat] = time.monotonic()
            running = [seat for seat in running if seat.running]
            if first_ready and any(not s.running and s.has_news for s in self.seats):
                break

    def close(self) -> None:
        self._closed = True
        _close_all(self.seats)
        self._build.close()
        registry.unregister(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An open Unity env cannot be pickled or copied, as it owns a running player. Pass a "
            "function that opens one instead, such as `lambda: ugb.make(build)`."
        )

    def _open_link(self, seat: Seat) -> PlayerLink:
        return PlayerLink(
            self._build,
            self.settings,
            index=seat.index,
            seed=seat.seed,
            parameters=seat.parameters,
            side_channels=seat.side_channels,
            stats=self.stats,
            notices=self.notices,
        )

    def _require_open(self) -> None:
        if self._closed:
            raise UnityError("This env is closed. Open a new one.")

    def _is_as_launched(self, seat: Seat, seed: int) -> bool:
        # An AEC view holds actions back until every agent that asked has had its turn.
        untouched = seat.unused and not seat.mid_episode
        return untouched and seat.seed == (seed + seat.index) % SEED_RANGE

    def _seed_for_relaunch(self, seat: Seat, seed: int | None) -> int | None:
        """The seed to start a new player with, or None to keep the running one."""
        # Ctrl-C can tear a message in two, and is often pressed because the player hangs.
        torn = self._interrupted and seat.running and not self._build.started_by_user
        gone = torn or seat.link.stage is Stage.CLOSED
        if seed is None or self.settings.reseed == "ignore":
            return seat.next_seed if gone else None
        wanted = (seed + seat.index) % SEED_RANGE
        if gone:
            return wanted
        if self._is_as_launched(seat, seed) and not self._failed:
            return None
        if self._build.started_by_user:
            self.notices.warn_once(
                "reseed",
                f"reset(seed={seed}) cannot reseed a player that you started, since Unity takes a "
                "seed only when it connects. Pass seed= when you open the env, and "
                'reseed="ignore" to silence this.',
            )
            return None
        return wanted

    def _restart(self, seat: Seat, error: UnityError) -> None:
        """Replace a player that crashed or froze, or else raise."""
        limit = self.settings.max_restarts
        # A player that fails before its first decision would only fail again.
        if not (limit and self._opened):
            raise error
        if seat.restarts >= limit:
            error.args = (f"{error}\nPlayer {seat.index} has used up max_restarts={limit}.",)
            raise error
        seat.restart()
        self._counts.restarts += 1
        warn(f"Restarting player {seat.index} ({seat.restarts} of {limit}). {error}")

    def _patience(self, seat: Seat) -> float:
        """Seconds until this player is late."""
        left = seat.link.deadline - time.monotonic()
        if seat.waited:
            left = min(left, self.settings.timeout - seat.waited)
        return max(left, 0.0)

    def _serve(self, seat: Seat, seconds: float, until: Until) -> None:
        """Handle the player's next message, if it comes within this time."""
        results = seat.link.poll(seconds)
        if results is not None:
            self._deliver(seat, results)
        if seat.reset_due:
            seat.send_due_reset()
        elif results is not None and seat.stops(until):
            seat.running, seat.waited = False, 0.0
        elif results is not None:
            seat.resume(self._others)

    def _deliver(self, seat: Seat, results: Results) -> None:
        if not seat.admitted.issuperset(results):
            self._admit(seat, results)
        self._messages_until_notice -= 1
        if not self._messages_until_notice and (problem := self._unmatched_names()):
            self.notices.warn_once(problem, problem)
        for name, result in results.items():
            roster = seat.rosters[name]
            if seat.reset_due:
                roster.discard(result)
                continue
            roster.update(result)
            if self._group_reward is None and roster.controlled and result.group_reward.any():
                self._group_reward = "separate"
                warn(
                    f"{name!r} earns group reward, which is in info['group_reward'] and not in the "
                    'reward. Pass group_reward="add" to fold it in, or "separate" to silence this.'
                )

    def _unmatched_names(self) -> str | None:
        known = list(self.behavior_specs)
        if unmatched := [name for name in self._expected if not matching(name, known)]:
            return f"behavior= or others= names {unmatched}, but the scene has only shown {known}."
        return None

    def _admit(self, seat: Seat, results: Results) -> None:
        new = [name for name in results if name not in seat.admitted]
        for name in new:
            spec = seat.link.connection.behavior_specs[name]
            self._known.admit(name, spec, results[name], seat.index)
        if unassigned := [name for name in new if name not in self.controlled]:
            self.controlled.update(self._control.admit(unassigned))
        for name in new:
            self.roster(seat, name)
            seat.admitted.add(name)

    def _charge(self, seat: Seat, seconds: float) -> None:
        """Time a whole step, in which the player may send many messages that are not for us."""
        seat.waited += seconds
        if seat.waited >= self.settings.timeout:
            seat.link.time_out(
                f"No decision came from {self._control.describe()} within "
                f"{self.settings.timeout:g} s, though the player is running, with the behaviors "
                f"{list(self.behavior_specs)}. Check behavior=. If agents can be out of the game "
                "for this long, raise timeout=."
            )
        if (
            seat.waited >= _MISSING_BEHAVIOR_NOTICE_SECONDS
            and self.controlled
            and not any(self.controlled.values())
        ):
            self.notices.warn_once(
                "missing behavior",
                f"Still waiting for {self._control.describe()}. So far the scene has shown only "
                f"{list(self.controlled)}.",
            )


def _close_all(seats: Sequence[Seat]) -> None:
    # All are asked first, so that they quit side by side.
    for seat in seats:
        seat.link.request_close()
    for seat in seats:
        seat.link.close()
