"""A demonstration's actions, of which its header leaves out those of actuator components."""

from __future__ import annotations

from unity_gym_bridge.core.specs import ActionSpec
from unity_gym_bridge.recordings.demo_file import DemoFile


def recorded_actions(file: DemoFile, declared: ActionSpec) -> tuple[ActionSpec, bool]:
    """The actions that the records hold, and whether the sizes of their branches are a guess."""
    actions = (pair.action_info for _, pair in file.records())
    first = next((a for a in actions if a.ListFields()), None)
    if first is None:
        return declared, False
    size, count = len(first.continuous_actions), len(first.discrete_actions)
    if size < declared.continuous_size or count < len(declared.discrete_branches):
        return declared, False
    if count == len(declared.discrete_branches):
        return ActionSpec(size, declared.discrete_branches), False
    branches = [1] * count
    for _, pair in file.records():
        if count == 1 and pair.agent_info.action_mask:
            return ActionSpec(size, (len(pair.agent_info.action_mask),)), False
        if len(choices := pair.action_info.discrete_actions) == count:
            branches = [max(n, choice + 1) for n, choice in zip(branches, choices, strict=True)]
    return ActionSpec(size, tuple(branches)), True
