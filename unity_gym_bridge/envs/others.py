"""Plays the agents that a view does not control."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from unity_gym_bridge.core.actions import Actions, best_allowed
from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.core.errors import warn
from unity_gym_bridge.envs.formats import Formats
from unity_gym_bridge.runtime.control import matching
from unity_gym_bridge.runtime.roster import Roster


class PolicyWithMemory(Protocol):
    def act(self, obs: Any, mask: Array | None, slots: IntArray, first: BoolArray) -> Any:
        """Choose a batch of actions.

        Args:
            obs: A batch of observations.
            mask: int8 (n, choices) with 1 for allowed, or None without discrete actions.
            slots: A lasting number for each row's agent, to keep its memory under.
            first: Whether to start that row's memory afresh.
        """


Policy = Callable[[Any, Array | None], Any] | PolicyWithMemory
Policies = Policy | Mapping[str, Policy] | None


class Others:
    """Runs the user's `others`, in the view's own spaces, when the pool needs an answer."""

    def __init__(self, policies: Policies, formats: Formats) -> None:
        self._formats = formats
        self._warned: set[str] = set()
        self.set(policies)

    def set(self, policies: Policies) -> None:
        if isinstance(policies, Mapping) and not all(isinstance(key, str) for key in policies):
            raise TypeError(f"The keys of others must be behavior names; got {list(policies)}.")
        if policies is not None:
            for policy in policies.values() if isinstance(policies, Mapping) else [policies]:
                if not callable(policy) and not hasattr(policy, "act"):
                    raise TypeError(
                        "others must be a function policy(obs, mask) -> actions, an object with "
                        "act(obs, mask, slots, first), or a dict of them by behavior; got "
                        f"{policy!r:.80}."
                    )
        self._policies = dict(policies) if isinstance(policies, Mapping) else policies
        self._numbers: dict[tuple[str, int, int], int] = {}

    def policy_for(self, behavior: str) -> Policy | None:
        if not isinstance(self._policies, dict):
            return self._policies
        keys = [key for key in self._policies if matching(key, [behavior])]
        # A full name wins over one that covers every team.
        return self._policies[max(keys, key=len)] if keys else None

    def warn_if_unplayed(self, roster: Roster) -> None:
        """Say once that some agents stand idle."""
        idle = roster.sanitizer.n_slots - roster.controlled
        if (
            roster.behavior in self._warned
            or idle <= 0
            or self.policy_for(roster.behavior) is not None
        ):
            return
        self._warned.add(roster.behavior)
        if roster.controlled:
            problem = (
                f"{roster.behavior!r} has {roster.sanitizer.n_slots} agents, and make() controls "
                "one. Use make_vec() or make_parallel() to control them all"
            )
        else:
            problem = (
                f"This env leaves out {roster.behavior!r}. Control it too with make_parallel()"
            )
        named = f" It now has {list(self._policies)}." if isinstance(self._policies, dict) else ""
        warn(f"{problem}, or pass a policy as others=.{named} Until then they get zero actions.")

    def __call__(self, roster: Roster, slots: IntArray, first: BoolArray) -> Actions:
        spec = roster.spec.actions
        allowed = None if roster.allowed is None else roster.allowed[slots]
        policy = self.policy_for(roster.behavior)
        if policy is None:
            self.warn_if_unplayed(roster)
            idle = Actions.zeros(spec, len(slots))
            if allowed is None:
                return idle
            return Actions(idle.continuous, best_allowed(spec, allowed, None))
        if hasattr(policy, "_act_on_sensors"):  # a model from load_onnx
            sensors = [table[slots] for table in roster.obs]
            agents = self._number(roster, slots, first)
            chosen: Actions = policy._act_on_sensors(
                roster.behavior, roster.spec, sensors, allowed, *agents
            )
            return chosen
        form = self._formats.of(roster.behavior, roster.spec)
        obs = form.observations.rows(roster.obs, slots)
        mask = form.batch_mask(None if allowed is None else allowed.copy())
        if hasattr(policy, "act"):
            actions = policy.act(obs, mask, *self._number(roster, slots, first))
        else:
            actions = policy(obs, mask)
        try:
            return form.actions.decode(actions, (len(slots),), allowed)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"The policy in others= gave unusable actions for {len(slots)} agents of "
                f"{roster.behavior!r}. {error}"
            ) from error

    def _number(
        self, roster: Roster, slots: IntArray, first: BoolArray
    ) -> tuple[IntArray, BoolArray]:
        """Number agents across behaviors and players, since one policy may serve them all."""
        known = len(self._numbers)
        keys = [(roster.behavior, roster.player, slot) for slot in slots.tolist()]
        numbers = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys])
        return numbers, first | (numbers >= known)
