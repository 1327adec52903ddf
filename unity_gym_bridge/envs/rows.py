"""Lays one behavior's slots out as a fixed number of rows, and pads those that did not ask."""

from __future__ import annotations

from typing import Any

import numpy as np

from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.envs.actions import ActionFormat
from unity_gym_bridge.runtime.pool import UnityPool
from unity_gym_bridge.runtime.roster import Ends, Roster

PADDING_ADVICE = (
    "The others repeat their last observation, with reward 0 and info['acting'] false, and their "
    "actions are ignored. Discounting and episode length now count these steps; make_pool() is "
    "exact."
)


class RowStep:
    """What one step brought to each row, in new arrays.

    Attributes:
        ends: The episodes that ended, each batch with its rows.
    """

    def __init__(self, rows: int) -> None:
        self.reward = np.zeros(rows)
        self.group_reward = np.zeros(rows)
        self.initial_reward = np.zeros(rows)
        self.acting = np.zeros(rows, np.bool_)
        self.terminated = np.zeros(rows, np.bool_)
        self.truncated = np.zeros(rows, np.bool_)
        self.restarted = np.zeros(rows, np.bool_)
        self.ends: list[tuple[IntArray, Ends]] = []


class Rows:
    """Row `player * per_player + slot` belongs to that slot of that player."""

    def __init__(self, pool: UnityPool, behavior: str, agents: int | None, *, pad: bool) -> None:
        self._pool, self._behavior, self._pad = pool, behavior, pad
        self._rosters = [pool.roster(seat, behavior) for seat in pool.seats]
        if agents is None and pool.settings.spec is not None:
            agents = pool.settings.spec.agents[behavior]
        self.per_player = agents or max(roster.sanitizer.n_slots for roster in self._rosters)
        self.total = self.per_player * len(self._rosters)
        self._offsets = range(0, self.total, self.per_player)
        for roster in self._rosters:
            roster.reserve(self.per_player)
            self._require_rows(roster)

    def observations(self) -> list[Array]:
        """Each row's last observation, as a new array for each sensor."""
        by_sensor = zip(*(roster.obs for roster in self._rosters), strict=True)
        return [self._join(tables) for tables in by_sensor]

    def allowed(self) -> Array | None:
        """Each row's last mask, as a new array."""
        masks = [roster.allowed for roster in self._rosters]
        return None if masks[0] is None else self._join(masks)

    def all_allowed(self) -> Array | None:
        mask = self._rosters[0].allowed
        return None if mask is None else np.ones((self.total, mask.shape[1]), np.int8)

    def in_episode(self) -> BoolArray:
        rows = np.zeros(self.total, np.bool_)
        for offset, roster in zip(self._offsets, self._rosters, strict=True):
            rows[offset + roster.open_slots] = True
        return rows

    def give(self, form: ActionFormat, actions: Any, held: BoolArray | None) -> None:
        """Check a batch of actions, and pass on those of the rows that asked.

        A player with a held row sits this step out.
        """
        allowed = self.allowed() if form.needs_mask else None
        per_player = self.per_player
        if held is None and all(
            r.asks_in_order and len(r.asking) == per_player for r in self._rosters
        ):
            checked = form.decode(actions, (self.total,), allowed)
            for offset, roster in zip(self._offsets, self._rosters, strict=True):
                roster.give(checked.select(slice(offset, offset + per_player)))
            return
        players = [
            (roster, offset + roster.asking)
            for offset, roster in zip(self._offsets, self._rosters, strict=True)
            if held is None or not held[offset]
        ]
        used = np.concatenate([rows for _, rows in players] or [np.empty(0, np.intp)])
        checked = form.decode(actions, (self.total,), allowed, used)
        start = 0
        for roster, rows in players:
            roster.give(checked.select(slice(start, start + len(rows))))
            start += len(rows)
        self._pool.count_ignored(self.total - len(used))

    def collect(self, *, hold_ended: bool = False) -> RowStep:
        """Take the news of every player.

        Args:
            hold_ended: Leave the first decision of a row that has just ended for later.
        """
        for roster in self._rosters:
            self._require_rows(roster)
            if len(roster.asking) < self.per_player:
                self._note_padding(roster)
        step = RowStep(self.total)
        for offset, roster in zip(self._offsets, self._rosters, strict=True):
            among = np.ones(self.per_player, np.bool_) if hold_ended else None
            for ends in roster.take_ends():
                rows = offset + ends.outcomes.slots
                step.reward[rows] = ends.outcomes.reward
                step.group_reward[rows] = ends.outcomes.group_reward
                step.truncated[rows], step.terminated[rows] = ends.truncated, ~ends.truncated
                step.restarted[rows] = ends.restarted
                step.ends.append((rows, ends))
                if among is not None:
                    among[ends.outcomes.slots] = False
            self._take_decisions(step, offset, roster, among)
        return step

    def release(self, rows: BoolArray, still_held: BoolArray) -> RowStep:
        """Take the first decisions that were held back for these rows."""
        step = RowStep(self.total)
        for offset, roster in zip(self._offsets, self._rosters, strict=True):
            self._take_decisions(step, offset, roster, rows[offset : offset + self.per_player])
            step.acting[offset + roster.asking] = True
        step.acting &= ~still_held
        return step

    def _take_decisions(
        self, step: RowStep, offset: int, roster: Roster, among: BoolArray | None
    ) -> None:
        decisions = roster.take_decisions(among)
        if decisions is not None:
            in_order = roster.asks_in_order and decisions.slots is roster.asking
            count = len(decisions.slots)
            rows = slice(offset, offset + count) if in_order else offset + decisions.slots
            step.acting[rows] = True
            step.reward[rows] += decisions.reward
            step.group_reward[rows] += decisions.group_reward
            step.initial_reward[rows] = decisions.initial_reward

    def _join(self, tables: Any) -> Array:
        if len(tables) == 1:
            return np.array(tables[0][: self.per_player])
        return np.concatenate([table[: self.per_player] for table in tables])

    def _require_rows(self, roster: Roster) -> None:
        if roster.sanitizer.n_slots > self.per_player:
            self._pool.fail(
                f"{self._behavior!r} now has {roster.sanitizer.n_slots} agents in a player, but "
                f"the env has {self.per_player} rows for them. Open it with "
                f"agents={roster.sanitizer.n_slots} or more; `ugb inspect` counts them."
            )

    def _note_padding(self, roster: Roster) -> None:
        problem = (
            f"Only {len(roster.asking)} of the {self.per_player} agents of {self._behavior!r} "
            "asked for a decision."
        )
        if not self._pad:
            self._pool.fail(f'{problem} Use make_pool(), or uneven="pad" to pad the other rows.')
        self._pool.notices.warn_once("padding", f"{problem} {PADDING_ADVICE}")
