"""One player's place in a pool. It outlasts the player, which can be relaunched."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from unity_gym_bridge.protocol.parameters import Sampler
from unity_gym_bridge.runtime.link import PlayerLink, Stage
from unity_gym_bridge.runtime.options import SEED_RANGE
from unity_gym_bridge.runtime.roster import OthersPolicy, Roster


class Until(enum.Enum):
    """When a player stops for the view. A controlled agent's decision always stops it."""

    DECISION = enum.auto()
    ANY_END = enum.auto()
    ALL_ENDED = enum.auto()


class Seat:
    """The state of one player.

    Attributes:
        rosters: By behavior, for the behaviors that this player has shown.
        running: Whether we are waiting for the player, rather than it for the view.
        waited: Seconds spent waiting since it last stopped for the view.
        reset_due: Whether to answer the player's next message with a reset.
        unused: Whether a relaunch with the same seed would give the same state.
        shown: Whether `reset` has handed out the current episodes and none has acted since.
    """

    link: PlayerLink
    shown: bool

    def __init__(
        self,
        index: int,
        seed: int,
        parameters: dict[str, float | Sampler],
        side_channels: list[Any],
        open_link: Callable[[Seat], PlayerLink],
    ) -> None:
        self.index, self.parameters, self.side_channels = index, parameters, side_channels
        self.rosters: dict[str, Roster] = {}
        self.restarts = 0
        self._open_link = open_link
        self._set_up_messages = [list(channel.message_queue) for channel in side_channels]
        self._launch(seed)

    @property
    def has_news(self) -> bool:
        return any(roster.has_news for roster in self.rosters.values())

    @property
    def mid_episode(self) -> bool:
        return any(roster.mid_episode for roster in self.rosters.values())

    @property
    def next_seed(self) -> int:
        """For a replacement. With the old seed it would repeat the run, and perhaps the crash."""
        return int(np.random.default_rng(self.seed).integers(SEED_RANGE))

    def relaunch(self, seed: int) -> None:
        """Start another player, set up like the first. The one before must be closed."""
        for roster in self.rosters.values():
            roster.write_off()
            roster.forget_player()
        self._launch_again(seed)

    def restart(self) -> None:
        """Replace a lost player, and truncate its episodes."""
        for roster in self.rosters.values():
            roster.truncate_for_restart()
        self.restarts += 1
        shown = self.shown
        self._launch_again(self.next_seed)
        self.shown, self.unused = shown, False

    def _launch_again(self, seed: int) -> None:
        for channel, messages in zip(self.side_channels, self._set_up_messages, strict=True):
            if channel.message_queue[: len(messages)] != messages:
                channel.message_queue[:0] = messages
        self._launch(seed)

    def _launch(self, seed: int) -> None:
        self.seed = seed
        self.admitted: set[str] = set()
        self.running = self.reset_due = self.unused = True
        self.shown = False
        self.waited = 0.0
        self.link = self._open_link(self)

    def pick_up(self) -> None:
        """Hand out the episodes that Unity has already begun."""
        for roster in self.rosters.values():
            if self.running:  # a restart may have left ends of the episodes before
                roster.write_off()
            roster.show_again()

    def reset_unity(self) -> None:
        for roster in self.rosters.values():
            roster.write_off()
        self.running = self.reset_due = True
        self.unused = False
        self.waited = 0.0
        self.send_due_reset()

    def send_due_reset(self) -> None:
        if self.link.stage is Stage.PAUSED:
            self.link.request_reset()
            self.reset_due = False

    def stops(self, until: Until) -> bool:
        """Whether the player must wait for the view."""
        rosters = self.rosters.values()
        if any(roster.unanswered for roster in rosters):
            return True
        if until is Until.DECISION or not any(roster.has_ends for roster in rosters):
            return False
        return until is Until.ANY_END or not any(len(roster.open_slots) for roster in rosters)

    def resume(self, others: OthersPolicy) -> None:
        """Answer the player's last message."""
        actions = {}
        for name, roster in self.rosters.items():
            if len(roster.asking):
                self.unused = self.shown = False
            if (reply := roster.reply(others)) is not None:
                actions[name] = reply
        self.running = True
        self.link.request_step(actions)
