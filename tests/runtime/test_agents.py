"""A message that repeats the one before skips the sanitizer, but only if it has no news."""

import unity_gym_bridge as ugb
from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.specs import ActionSpec
from unity_gym_bridge.core.step_result import BatchedStepResult
from unity_gym_bridge.runtime.agents import Agents


def test_a_change_of_group_alone_decides_which_slots_newcomers_take():
    with ugb.make_vec("mock:ball") as envs:
        agents = Agents(envs._engine.game, envs.behavior, player=0, controlled=2)

    def slots_of(ids, groups, done=False):
        agents.receive(BatchedStepResult([], [0, 0], [done] * 2, [0, 0], ids, None, groups), 0)
        slots = agents.pending[-1].slots
        if not done:
            agents.accept(slots, Actions.zeros(ActionSpec(2), 2))
        agents.reply(others=None)
        return slots.tolist()

    assert slots_of([1, 2], groups=[7, 8]) == [0, 1]
    assert slots_of([1, 2], groups=[8, 7]) == [0, 1]
    assert slots_of([1, 2], groups=[8, 7], done=True) == [0, 1]
    assert slots_of([3, 4], groups=[7, 8]) == [1, 0]
