import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import unity_gym_bridge as ugb
from tests.support.scripted import A, Script, ask, end

B = "B?team=0"


def test_it_shows_what_unity_sent():
    script = Script({A: [ask(4)], B: [ask(5)]}, [end(4, [9], 1), ask(4, [0])], [end(4)])
    with ugb.connect(script) as unity:
        assert (unity.communication_version, dict(unity.behavior_specs)) == ("1.5.0", {})
        assert unity.reset()[B].agent_id.tolist() == [5]
        results = unity.step({A: [[0.5]], B: [[1]]})
        assert (results[A].done.tolist(), results[B].n_agents()) == ([True, False], 0)
        assert results[A].get_agent_step_result(4).obs[0].tolist() == [0]
        assert results[A].terminals.reward.tolist() == [1]
        unity.step({A: [[0.25]], B: np.zeros((0, 1))})
    assert (script.actions(0, B), script.actions(1)) == ([[1]], [[0.25]])


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        ({}, "got no action"),
        ({A: [[0]], "C": [[0]]}, "no behavior 'C'"),
        ({A: [[0], [0]]}, r"\(2, 1\); expected \(1, 1\)"),
    ],
)
def test_wrong_actions_send_nothing(actions, words):
    with ugb.connect(script := Script([ask(0)], [ask(0)])) as unity:
        with pytest.raises(ResetNeeded):
            unity.step({})
        unity.reset()
        with pytest.raises(ValueError, match=words):
            unity.step(actions)
        assert script.answers == []
        unity.step({A: [[1]]})
    with pytest.raises(ugb.UnityError, match="closed"):
        unity.reset()


def test_inspect_reports_counts_and_uneven_timing():
    script = Script({A: [ask(0)]}, {A: [ask(0), ask(1)], B: [ask(2)]}, {B: [end(2), ask(3)]})
    spec = ugb.inspect(script, steps=3)
    assert (spec.agents, spec.uneven) == ({A: 2, B: 1}, {A})
    assert script.players[0].closed
