"""One behavior of one player, by slot: what each last saw, who asks, and what is undelivered."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.core.limits import Limits, enforce_slots
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.core.step_result import BatchedStepResult
from unity_gym_bridge.runtime.counts import Counts
from unity_gym_bridge.sanitizer import AgentSanitizer

ALL_SLOTS = 2**62

_NO_SLOTS: IntArray = np.empty(0, np.intp)
_NO_FLAGS: BoolArray = np.empty(0, np.bool_)


class Outcomes(NamedTuple):
    """What Unity reported for some slots, at a decision or at an end.

    Attributes:
        closes: Whether the entry answers one of the caller's actions. Its reward is then in
            `reward`; otherwise it is in `initial_reward`.
    """

    slots: IntArray
    closes: BoolArray
    reward: NDArray[np.float64]
    initial_reward: NDArray[np.float64]
    group_reward: Array

    def select(self, rows: Array) -> Outcomes:
        return Outcomes._make(column[rows] for column in self)


class Ends(NamedTuple):
    """Episodes that ended together, with their last observations.

    Attributes:
        restarted: Whether it was the loss of the player that ended them.
    """

    outcomes: Outcomes
    truncated: BoolArray
    obs: list[Array]
    restarted: bool = False


# Chooses actions for slots that the view does not control: (roster, slots, first) -> actions.
OthersPolicy = Callable[["Roster", IntArray, BoolArray], Actions]


class Roster:
    """Stands between the sanitizer and a view, and keeps the counts.

    A view takes the news with `take_ends` and `take_decisions`, and answers with `give`. Whatever
    it has not taken when Unity is reset is written off, so the counts hold after any error.

    Attributes:
        controlled: The view controls the slots below this number; `others` has the rest.
        obs: For each sensor, each slot's last observation; zeros if it was never seen.
        allowed: Each slot's last mask, int8 with the branches joined and 1 for allowed; None
            without discrete actions.
        asking: The controlled slots that asked in the last message, in wire order.
        unanswered: How many of them still lack an action.
    """

    def __init__(
        self,
        behavior: str,
        spec: BehaviorSpec,
        *,
        player: int,
        controlled: int,
        counts: Counts,
        float_images: bool,
        add_group_reward: bool,
        limits: Limits,
    ) -> None:
        self.behavior, self.spec, self.player, self.controlled = behavior, spec, player, controlled
        self.sanitizer = AgentSanitizer()
        self.obs = BatchedStepResult.empty(spec, float_images=float_images).obs
        choices = sum(spec.actions.discrete_branches)
        self.allowed: Array | None = np.ones((0, choices), np.int8) if choices else None
        self._counts = counts
        self._limits = limits
        self._add_group_reward = add_group_reward
        self._outstanding: BoolArray = np.zeros(0, np.bool_)
        self._ends: list[Ends] = []
        self._decisions: Outcomes | None = None  # those of `_asked` that are not delivered yet
        self._asked: Outcomes | None = None
        self._checked: IntArray | None = None
        self._ordered: IntArray | None = None
        self.asking = self._wire_slots = _NO_SLOTS
        self._first = _NO_FLAGS
        self._actions: Actions | None = None
        self.unanswered = 0

    @property
    def outstanding(self) -> int:
        return int(np.count_nonzero(self._outstanding))

    @property
    def open_slots(self) -> IntArray:
        """The controlled slots whose episodes are under way."""
        slots = self.sanitizer.open_slots
        return slots[slots < self.controlled]

    @property
    def first(self) -> BoolArray:
        """For each of `asking`, whether it begins an episode."""
        return self._first[self._wire_slots < self.controlled]

    @property
    def asks_in_order(self) -> bool:
        """Whether `asking` is 0, 1, 2..., so that a slice can stand for it. It usually is."""
        return self.asking is self._ordered

    @property
    def has_ends(self) -> bool:
        return bool(self._ends)

    @property
    def has_news(self) -> bool:
        return bool(self._ends) or self._decisions is not None

    @property
    def mid_episode(self) -> bool:
        """Whether any controlled slot has acted in the episode that it is in."""
        asking_first = np.count_nonzero(self.first)
        return bool(self._outstanding.any() or len(self.open_slots) > asking_first)

    def reserve(self, slots: int) -> None:
        """Make the tables at least this long."""
        missing = slots - len(self._outstanding)
        if missing > 0:
            enforce_slots(self._limits, self.behavior, self.spec, slots)
            self._outstanding = _extend(self._outstanding, missing, 0)
            self.obs = [_extend(table, missing, 0) for table in self.obs]
            if self.allowed is not None:
                self.allowed = _extend(self.allowed, missing, 1)

    def update(self, result: BatchedStepResult) -> None:
        """Take in this behavior's part of a message."""
        step = self.sanitizer.sanitize(result)
        self.reserve(self.sanitizer.n_slots)
        reward = result.reward.astype(np.float64)
        if self._add_group_reward:
            reward += result.group_reward
        self._counts.reward_received += float(np.add.reduce(reward))
        if len(step.dropped_rows):
            self._counts.reward_dropped += float(reward[step.dropped_rows].sum())
            self._counts.terminals_dropped += len(step.dropped_rows)
        if len(step.terminal_rows):
            self._remember(result, step.terminal_rows, step.terminal_slots)
            rows, ended = self._book(result, reward, step.terminal_rows, step.terminal_slots)
            if len(rows):
                last_obs = [sensor.take(rows, 0) for sensor in result.obs]
                self._ends.append(Ends(ended, result.max_step[rows], last_obs))
        if len(step.decision_rows):
            self._note_order(step.decision_slots)
            self._remember(result, step.decision_rows, step.decision_slots)
            rows, asked = self._book(result, reward, step.decision_rows, step.decision_slots)
            self._wire_slots, self._first = step.decision_slots, step.first
            self.asking, self.unanswered = asked.slots, len(rows)
            if len(rows):
                self._decisions = self._asked = asked

    def take_ends(self) -> list[Ends]:
        ends, self._ends = self._ends, []
        return ends

    def take_decisions(self, among: BoolArray | None = None) -> Outcomes | None:
        """Deliver the waiting decisions, or only those of the slots that are true in `among`."""
        taken, self._decisions = self._decisions, None
        if taken is not None and among is not None:
            chosen = among[taken.slots]
            if not chosen.all():
                taken, self._decisions = taken.select(chosen), taken.select(~chosen)
        return taken

    def show_again(self) -> None:
        """Deliver the last decisions once more, to a reset that picks up their episodes."""
        self._decisions = self._asked

    def give(self, actions: Actions, rows: IntArray | None = None) -> None:
        """Accept actions for `asking`, or for these positions in it."""
        slots = self.asking if rows is None else self.asking[rows]
        if len(slots) > self.unanswered:
            raise ResetNeeded("The last step was interrupted. Call reset() to go on.")
        if rows is None and len(slots) == len(self._wire_slots):
            self._actions = actions
        else:
            positions = np.flatnonzero(self._wire_slots < self.controlled)
            self._stage(positions if rows is None else positions[rows], actions)
        self._outstanding[self._index(slots)] = True
        self.unanswered -= len(slots)
        self._counts.actions_given += len(slots)

    def reply(self, others: OthersPolicy) -> Actions | None:
        """The answer to the last message, in wire order, once the view has given its part."""
        if len(self.asking) < len(self._wire_slots):
            positions = np.flatnonzero(self._wire_slots >= self.controlled)
            chosen = others(self, self._wire_slots[positions], self._first[positions])
            self._stage(positions, chosen)
        actions = self._actions
        self._clear_message()
        return actions

    def abandon_outstanding(self) -> None:
        """Stop waiting for outcomes. The reward that still comes will be initial reward."""
        self._counts.abandoned += self.outstanding
        self._outstanding[:] = False

    def write_off(self) -> None:
        """Close every episode without delivering it, as Unity is about to start again."""
        self.abandon_outstanding()
        undelivered = [ends.outcomes for ends in self.take_ends()]
        if (decisions := self.take_decisions()) is not None:
            undelivered.append(decisions)
        counts = self._counts
        for outcomes in undelivered:
            closed = int(np.count_nonzero(outcomes.closes))
            reward, initial = float(outcomes.reward.sum()), float(outcomes.initial_reward.sum())
            counts.transitions -= closed
            counts.abandoned += closed
            counts.reward_in_transitions -= reward
            counts.reward_initial -= initial
            counts.reward_dropped += reward + initial
        self.sanitizer.reset()
        self._clear_message()

    def truncate_for_restart(self) -> None:
        """End the open episodes where they were last seen, as their player is lost."""
        self.abandon_outstanding()
        if n := len(slots := self.open_slots):
            nothing = Outcomes(slots, np.zeros(n, np.bool_), np.zeros(n), np.zeros(n), np.zeros(n))
            last_obs = [table[slots] for table in self.obs]
            self._ends.append(Ends(nothing, np.ones(n, np.bool_), last_obs, restarted=True))
        self.sanitizer = AgentSanitizer()

    def forget_player(self) -> None:
        """Start from slot 0 again, since a new player's ids have nothing to do with the old."""
        self.sanitizer = AgentSanitizer()
        for table in self.obs:
            table[:] = 0
        if self.allowed is not None:
            self.allowed[:] = 1

    def discard(self, result: BatchedStepResult) -> None:
        """Count a message that a reset has overtaken."""
        reward = float(result.reward.sum(dtype=np.float64))
        if self._add_group_reward:
            reward += float(result.group_reward.sum(dtype=np.float64))
        self._counts.reward_received += reward
        self._counts.reward_dropped += reward

    def _clear_message(self) -> None:
        self.asking = self._wire_slots = _NO_SLOTS
        self._first = _NO_FLAGS
        self._actions = self._asked = None
        self.unanswered = 0

    def _stage(self, positions: IntArray, actions: Actions) -> None:
        if self._actions is None:
            self._actions = Actions.zeros(self.spec.actions, len(self._wire_slots))
        self._actions.continuous[positions] = actions.continuous
        self._actions.discrete[positions] = actions.discrete

    def _index(self, slots: IntArray) -> IntArray | slice:
        return slice(len(slots)) if slots is self._ordered else slots

    def _note_order(self, slots: IntArray) -> None:
        # The sanitizer returns the same array for as long as the same agents ask.
        if slots is not self._checked:
            self._checked = slots
            self._ordered = slots if (slots == np.arange(len(slots))).all() else None

    def _remember(self, result: BatchedStepResult, rows: IntArray, slots: IntArray) -> None:
        columns = list(zip(self.obs, result.obs, strict=True))
        if self.allowed is not None and result.action_mask is not None:
            columns.append((self.allowed, (~np.concatenate(result.action_mask, 1)).view(np.int8)))
        for table, values in columns:
            if slots is self._ordered:
                # With "clip", NumPy writes straight into the table.
                values.take(rows, 0, table[: len(rows)], "clip")
            else:
                table[slots] = values.take(rows, 0)

    def _book(
        self, result: BatchedStepResult, rewards: Array, rows: IntArray, slots: IntArray
    ) -> tuple[IntArray, Outcomes]:
        """Count these entries, and return the controlled ones' rows and outcomes."""
        counts = self._counts
        if self.controlled < self.sanitizer.n_slots:
            mine = slots < self.controlled
            counts.reward_others += float(rewards[rows[~mine]].sum())
            rows, slots = rows[mine], slots[mine]
        closes = self._outstanding.take(slots)
        self._outstanding[self._index(slots)] = False
        closed = int(np.count_nonzero(closes))
        reward = rewards[rows]
        if closed == len(rows):
            initial = np.zeros(closed)
        else:
            reward, initial = np.where(closes, reward, 0.0), np.where(closes, 0.0, reward)
            counts.reward_initial += float(initial.sum())
        counts.transitions += closed
        counts.reward_in_transitions += float(np.add.reduce(reward))
        return rows, Outcomes(slots, closes, reward, initial, result.group_reward[rows])


def _extend(table: Array, rows: int, fill: int) -> Array:
    return np.concatenate([table, np.full((rows, *table.shape[1:]), fill, table.dtype)])
