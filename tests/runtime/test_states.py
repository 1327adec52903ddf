from unity_gym_bridge.runtime import states
from unity_gym_bridge.runtime.states import STATES, USES, State, Use


def test_every_state_can_be_reached_and_is_explained():
    for table, start in ((STATES, State.STOPPED), (USES, Use.FRESH)):
        reached = [start]
        for state in reached:
            reached += set(table[state].values()) - set(reached)
        assert set(reached) == set(type(start))
        assert [state for state in reached if f"\n    {state.name} " not in states.__doc__] == []
