"""Warns or raises, as `game_errors=` asks, about what a running player logs."""

from __future__ import annotations

import copy

from unity_gym_bridge.core.errors import GameError, Notices, warn
from unity_gym_bridge.core.specs import SQUARE_GRID_ADVICE
from unity_gym_bridge.transport.diagnosis import GRID_OVERRUN
from unity_gym_bridge.transport.game_log import MAX_EXCEPTIONS
from unity_gym_bridge.transport.logs import PlayerLogs


class LogWatch:
    """Reports each distinct exception of one player, unless its env has reported it already.

    Args:
        logs: The player's log files, or None if we did not launch it.
        mode: "warn", "raise" or "ignore".
        notices: What the env has already reported, including for earlier players.
    """

    def __init__(self, logs: PlayerLogs | None, mode: str, notices: Notices) -> None:
        self._logs, self._mode, self._notices = logs, mode, notices
        self._active = logs is not None and mode != "ignore"
        self._looked_at = 0
        self._unreported: list[GameError] = []

    def check(self, *, settled: bool) -> None:
        """Warn of new exceptions, or raise the first. `settled` is as for `GameLog.read`."""
        self._collect(settled)
        if self._unreported:
            self.report(may_raise=self._mode == "raise")

    def check_graphics(self) -> None:
        """Warn if a player that was asked for graphics has none."""
        if self._logs is not None:
            self._logs.game.read()
            if self._logs.game.cannot_render:
                self._notices.warn_once(
                    "no graphics device",
                    "graphics=True has no effect: the player logs 'Forcing GfxDevice: Null', so "
                    "its cameras give flat frames. Use a normal build rather than a Dedicated "
                    "Server or headless one, and leave -nographics out of args=.",
                )

    def stop(self, *, last_look: bool) -> None:
        """Stop watching. Call this before the player quits: later exceptions affect no step."""
        if last_look:
            self._collect(settled=True)
        self._active = False

    def report(self, *, may_raise: bool = False) -> None:
        """Warn of each unreported exception. With `may_raise`, raise the first instead."""
        errors, self._unreported = self._unreported, []
        for error in errors[may_raise:]:
            warn(f'{error} game_errors="raise" stops at an exception, and "ignore" hides it.')
        if may_raise:
            # A copy, as the one that is kept should hold no traceback.
            raise copy.copy(errors[0])

    def _collect(self, settled: bool) -> None:
        if not self._active or self._logs is None:
            return
        log, known = self._logs.game, self._notices.game_errors
        log.read(settled=settled)
        if len(log.exceptions) == self._looked_at:
            return
        self._looked_at = len(log.exceptions)
        for key, found in log.exceptions.items():
            if key not in known and len(known) < MAX_EXCEPTIONS:
                self._logs.keep()
                which = "any further exception" if len(known) + 1 == MAX_EXCEPTIONS else "a repeat"
                is_grid = GRID_OVERRUN.search(str(found))
                fix = SQUARE_GRID_ADVICE if is_grid else "Fix it in the game."
                message = (
                    f"{found}\nUnity skips the rest of that call and goes on, so agents may miss "
                    f"their actions or rewards. {fix} The log is kept at {log.path}, "
                    f"and {which} will show only there."
                )
                known[key] = GameError(message, found.text, found.frames, log.path)
                self._unreported.append(known[key])
