"""Returns and lengths of episodes, in constant memory."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from unity_gym_bridge.experience.trajectory import Trajectory


@dataclass
class Moments:
    """A summary of numbers. All are NaN while there are none; `std` is the population's."""

    mean: float = math.nan
    std: float = math.nan
    minimum: float = math.nan
    maximum: float = math.nan

    def _add(self, value: float, count: int) -> None:
        if count == 1:
            self.mean, self.std, self.minimum, self.maximum = value, 0.0, value, value
            return
        offset = value - self.mean
        self.mean += offset / count
        self.std = math.sqrt((self.std**2 * (count - 1) + offset * (value - self.mean)) / count)
        self.minimum, self.maximum = min(self.minimum, value), max(self.maximum, value)


@dataclass
class EpisodeStatistics:
    """Finished episodes. A return includes the initial reward.

    Attributes:
        count: How many.
        returns: Their returns.
        lengths: Their numbers of transitions.
        by_label: The same for each label, such as a task or skill.
    """

    count: int = 0
    returns: Moments = field(default_factory=Moments)
    lengths: Moments = field(default_factory=Moments)
    by_label: dict[Hashable, EpisodeStatistics] = field(default_factory=dict)

    def add(self, trajectory: Trajectory, label: Hashable = None) -> None:
        """Count the episode if this trajectory ends it. `label` replaces the trajectory's own."""
        if not trajectory.done:
            return
        label = trajectory.label if label is None else label
        own = [] if label is None else [self.by_label.setdefault(label, EpisodeStatistics())]
        for statistics in (self, *own):
            statistics.count += 1
            statistics.returns._add(trajectory.episode_return, statistics.count)
            statistics.lengths._add(trajectory.episode_length, statistics.count)
