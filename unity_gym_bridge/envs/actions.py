"""A behavior's actions and masks as a Gymnasium space."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from unity_gym_bridge.core.actions import (
    Actions,
    best_allowed,
    check_actions,
    check_continuous,
    check_discrete,
)
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec

MAX_FLATTENED_CHOICES = 2**20


def action_format(spec: ActionSpec, *, flatten: bool) -> ActionFormat:
    if flatten and spec.continuous_size and spec.discrete_branches:
        return _ScoredHybrid(spec)
    if flatten and len(spec.discrete_branches) > 1:
        return _FlattenedBranches(spec)
    return ActionFormat(spec)


class ActionFormat:
    """Translates between the action space and Unity's continuous values and branches.

    Wherever `allowed` is taken, it is int8 with the branches joined and 1 for allowed.

    Attributes:
        needs_mask: Whether `decode` reads it.
        joins_branches: Whether one choice stands for a choice in every branch.
    """

    needs_mask = False
    joins_branches = False

    def __init__(self, spec: ActionSpec) -> None:
        self.spec = spec
        self.space = self._make_space()

    def decode(
        self, actions: Any, batch: tuple[int, ...], allowed: Array | None, used: Array | None = None
    ) -> Actions:
        """Check the caller's actions; see `check_actions`. `allowed` has a row for each."""
        return check_actions(self.spec, actions, batch, used)

    def batch_mask(self, allowed: Array) -> Array:
        """One flat mask a row. This may be `allowed` itself."""
        return allowed

    def single_mask(self, allowed: Array) -> Any:
        """A new mask for one agent, in the form that `space.sample(mask=...)` takes."""
        branches = tuple(allowed[columns].copy() for columns in self.spec.branch_slices)
        mask = branches if len(branches) > 1 else branches[0]
        return {"continuous": None, "discrete": mask} if self.spec.continuous_size else mask

    def _make_space(self) -> spaces.Space[Any]:
        size, branches = self.spec.continuous_size, self.spec.discrete_branches
        if not branches:
            # An agent may have no actions, and no library takes an empty space.
            return _unit_box(size) if size else spaces.Discrete(1)
        discrete: spaces.Space[Any] = (
            spaces.MultiDiscrete(list(branches))
            if len(branches) > 1
            else spaces.Discrete(branches[0])
        )
        return spaces.Dict(continuous=_unit_box(size), discrete=discrete) if size else discrete


class _FlattenedBranches(ActionFormat):
    """One choice for each combination, with the last branch varying fastest."""

    joins_branches = True

    def decode(
        self, actions: Any, batch: tuple[int, ...], allowed: Array | None, used: Array | None = None
    ) -> Actions:
        branches = self.spec.discrete_branches
        flat = check_discrete(actions, (math.prod(branches),), batch, used)[:, 0]
        discrete = np.stack(np.unravel_index(flat, branches), axis=1).astype(np.int32)
        return Actions(np.empty((len(flat), 0), np.float32), discrete)

    def batch_mask(self, allowed: Array) -> Array:
        mask = np.ones((len(allowed), 1), np.int8)
        for columns in self.spec.branch_slices:
            pairs = mask[:, :, None] & allowed[:, None, columns]
            mask = pairs.reshape(len(allowed), pairs.shape[1] * pairs.shape[2])
        return mask

    def single_mask(self, allowed: Array) -> Any:
        return self.batch_mask(allowed[None])[0]

    def _make_space(self) -> spaces.Space[Any]:
        choices = math.prod(self.spec.discrete_branches)
        if choices > MAX_FLATTENED_CHOICES:
            raise ValueError(
                f"flatten_actions=True would turn the branches {self.spec.discrete_branches} into "
                f"{choices:,} choices. Leave it off, and use an algorithm that takes MultiDiscrete."
            )
        return spaces.Discrete(choices)


class _ScoredHybrid(ActionFormat):
    """The continuous values, then a score for every choice; the best allowed one is taken."""

    needs_mask = True

    def decode(
        self, actions: Any, batch: tuple[int, ...], allowed: Array | None, used: Array | None = None
    ) -> Actions:
        size = self.spec.continuous_size
        values = check_continuous(actions, size + sum(self.spec.discrete_branches), batch, used)
        if allowed is not None and used is not None:
            allowed = allowed[used]
        return Actions(values[:, :size], best_allowed(self.spec, values[:, size:], allowed))

    def single_mask(self, allowed: Array) -> Any:
        return allowed.copy()

    def _make_space(self) -> spaces.Space[Any]:
        return _unit_box(self.spec.continuous_size + sum(self.spec.discrete_branches))


def _unit_box(size: int) -> spaces.Box:
    return spaces.Box(-1.0, 1.0, (size,), np.float32)
