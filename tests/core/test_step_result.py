import numpy as np
import pytest

import unity_gym_bridge as ugb


@pytest.mark.parametrize("done", [[True, False, False], [False, False, True]])
def test_look_ups_give_the_live_row(done):
    masks = [np.eye(3, dtype=bool)]
    result = ugb.BatchedStepResult([np.arange(3)], [0, 1, 2], done, done, [7, 8, 7], masks)
    live = done.index(False) if done[2] else 2
    assert result.agent_id_to_index == {7: live, 8: 1}
    row = result.get_agent_step_result(7)
    assert (row.reward, row.done, row.action_mask[0].argmax()) == (live, False, live)
    assert (result.n_agents(), result.decisions.n_agents(), result.terminals.n_agents()) == (
        3,
        2,
        1,
    )
    assert not result.contains_agent(9)
    with pytest.raises(KeyError, match="Agent 9"):
        result.get_agent_step_result(9)


def test_empty_has_the_behaviors_shapes():
    camera = ugb.SensorSpec("eye", (4, 5, 3), compressed=True)
    empty = ugb.BatchedStepResult.empty(ugb.BehaviorSpec([camera], ugb.ActionSpec(0, [3, 2])))
    assert (empty.obs[0].shape, empty.obs[0].dtype) == ((0, 4, 5, 3), np.uint8)
    assert [mask.shape for mask in empty.action_mask] == [(0, 3), (0, 2)]


def test_fields_must_have_one_row_per_id():
    with pytest.raises(ValueError, match="2 ids"):
        ugb.BatchedStepResult([], [0], [0, 0], [0, 0], [1, 2], None)
