"""Adds up episodes as they are played."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.runtime.roster import Outcomes, Roster

_MEASURES = ("return", "group return", "length")


class Scoreboard:
    """The episodes of one behavior, in memory that does not grow with their number.

    A return includes the reward that came with the episode's first decision, as Unity's own does.
    """

    def __init__(self) -> None:
        self.transitions = self.episodes = self.truncated = 0
        self._running = np.zeros((0, len(_MEASURES)))  # by slot
        self._total = np.zeros(len(_MEASURES))
        self._lowest = np.full(len(_MEASURES), np.inf)
        self._highest = np.full(len(_MEASURES), -np.inf)

    @property
    def agents(self) -> int:
        return len(self._running)

    def take_news(self, roster: Roster) -> None:
        if (new_slots := roster.sanitizer.n_slots - self.agents) > 0:
            self._running = np.pad(self._running, ((0, new_slots), (0, 0)))
        # Ends come first: a slot's decision in the same step belongs to its next episode.
        for ends in roster.take_ends():
            self._add(ends.outcomes)
            finished = self._running[ends.outcomes.slots]
            self._running[ends.outcomes.slots] = 0
            self._total += finished.sum(axis=0)
            self._lowest = np.minimum(self._lowest, finished.min(axis=0))
            self._highest = np.maximum(self._highest, finished.max(axis=0))
            self.episodes += len(finished)
            self.truncated += int(ends.truncated.sum())
        if (decisions := roster.take_decisions()) is not None:
            self._add(decisions)

    def summary(self) -> dict[str, tuple[float, float, float]]:
        """The mean, minimum and maximum of each measure. At least one episode must have ended."""
        figures = zip(self._total / self.episodes, self._lowest, self._highest, strict=True)
        return dict(zip(_MEASURES, figures, strict=True))

    def _add(self, outcomes: Outcomes) -> None:
        reward = outcomes.reward + outcomes.initial_reward
        gained = np.column_stack([reward, outcomes.group_reward, outcomes.closes])
        self._running[outcomes.slots] += gained
        self.transitions += int(outcomes.closes.sum())
