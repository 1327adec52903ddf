"""The lines that `ugb inspect` offers to open a scene. Each runs as it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from unity_gym_bridge.cli.option_lines import python_call
from unity_gym_bridge.core.scene_spec import SceneSpec
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.envs.spaces import BehaviorSpaces
from unity_gym_bridge.experience.rhythm import Rhythm

_MAX_STEPS = 1000


class _Code(str):
    """An argument that is Python already."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Suggestions:
    """Yields the lines that open a scene as it was inspected, best first, with comments between.

    Attributes:
        limits: The arguments of `inspect` that said how long to play.
    """

    build: str
    options: Mapping[str, Any]
    limits: Mapping[str, Any]
    spec: SceneSpec
    rhythm: Rhythm

    def __iter__(self) -> Iterator[str]:
        spec, rhythm = self.spec, self.rhythm
        several = len(spec.behaviors) > 1
        if spec.turns:
            yield "# PettingZoo, for agents that take turns:"
            yield self._call("env = ugb.make_aec", **self._group_reward)
        elif spec.groups and several:
            yield from self._rounds()
        elif spec.groups:
            yield from self._rows(*spec.behaviors)
            yield from self._rounds()
        elif several and not (rhythm.padded or rhythm.has_returns):
            yield "# PettingZoo, for behaviors that act at once:"
            yield self._call("env = ugb.make_parallel")
        if spec.uneven or (several and (rhythm.padded or rhythm.has_returns) and not spec.turns):
            yield "# Agents decide or end at different times. This serves each as it asks:"
            yield self._call("pool = ugb.make_pool", **self._group_reward)
        if several and not (spec.groups or spec.turns) and (rhythm.padded or rhythm.has_returns):
            yield from self._rounds()
        if several or not spec.groups or spec.turns:
            for behavior in spec.behaviors:
                yield from self._rows(behavior)

    @property
    def _group_reward(self) -> dict[str, Any]:
        return {"group_reward": "add"} if self.spec.groups else {}

    def _rounds(self) -> Iterator[str]:
        view = {"episodes": "rounds", **self._group_reward}
        if (agents := sum(self.spec.agents.values())) > self.rhythm.at_first:
            if len(self.spec.behaviors) > 1:
                view["spec"] = _Code(self._call("ugb.inspect", **self.limits))
            else:
                view["agents"] = agents
        yield "# PettingZoo, with every agent in every step of a round:"
        yield from self._in_rounds("env = ugb.make_parallel", view)

    def _rows(self, behavior: str) -> Iterator[str]:
        spec, uneven = self.spec, behavior in self.spec.uneven
        view: dict[str, Any] = {}
        whose = ""
        if rest := {name: one for name, one in spec.behaviors.items() if name != behavior}:
            view = {"behavior": behavior, "others": {k: _idle(v) for k, v in rest.items()}}
            whose = f" of {behavior!r}, while the others idle"
        if spec.groups and behavior in spec.groups:
            if uneven:  # the first message may not show them all
                view["groups"], view["members"] = spec.groups[behavior]
            yield f"# Gymnasium, with a row for each group{whose}:"
            yield from self._in_rounds("envs = ugb.make_groups", view, behavior)
        elif (agents := spec.agents[behavior]) == 1:
            yield f"# Gymnasium, for the one agent{whose}:"
            yield self._call("env = ugb.make", **view)
        elif not uneven:
            yield f"# Gymnasium, with a row for each agent{whose}:"
            yield self._call("envs = ugb.make_vec", **view)
        else:
            chosen = f"behavior={behavior!r}, " if rest else ""
            yield f"# make_vec with {chosen}agents={agents} pads the rows that did not ask, so"
            yield "# its learner must leave those out, as sb3.exact does."

    def _in_rounds(
        self, call: str, view: dict[str, Any], behavior: str | None = None
    ) -> Iterator[str]:
        if not self.rhythm.rounds_end(behavior):
            yield "# Rounds did not end, or only after many deaths, so max_steps cuts them."
            view = {**view, "max_steps": _MAX_STEPS}
        yield self._call(call, **view)

    def _call(self, call: str, **view: Any) -> str:
        return python_call(call, self.build, {**view, **self.options})


def _idle(behavior: BehaviorSpec) -> _Code:
    """A policy that gives zeros, and the first allowed choice of each branch."""
    actions, keys = behavior.actions, list(BehaviorSpaces(behavior).sensor_indices)
    if actions.discrete_branches:
        rows = "len(mask)"
    else:
        rows = f"len(obs[{keys[0]!r}])" if len(keys) > 1 else "len(obs)"
    continuous = f"[[0] * {actions.continuous_size}] * {rows}"
    discrete = "mask.argmax(1)" if actions.discrete_branches else f"[0] * {rows}"
    if len(actions.discrete_branches) > 1:
        choices = ", ".join(f"m[{one.start}:{one.stop}].argmax()" for one in actions.branch_slices)
        discrete = f"[[{choices}] for m in mask]"
    if actions.continuous_size and actions.discrete_branches:
        return _Code(f"lambda obs, mask: ({continuous}, {discrete})")
    return _Code(f"lambda obs, mask: {continuous if actions.continuous_size else discrete}")
