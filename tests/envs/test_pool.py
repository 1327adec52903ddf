import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import unity_gym_bridge as ugb
from tests.support.scripted import A, Script, ask, end
from unity_gym_bridge.runtime.builds import Build

B = "B?team=0"


def two_players(first, second):
    return Build(lambda index: (first, second)[index].open(index))


def test_a_silent_player_does_not_hold_up_the_rest():
    silent, busy = Script([ask(0)]), Script(*([ask(0, [n])] for n in range(5)))
    with ugb.make_pool(two_players(silent, busy), players=2, timeout=0.5) as pool:
        assert pool.recv()[A].decisions.players.tolist() == [0, 1]
        pool.send({A: [[0], [0]]})
        for n in range(1, 5):
            decisions = pool.recv()[A].decisions
            assert (decisions.slots.tolist(), decisions.obs.tolist()) == ([1], [[n]])
            pool.send({A: [[0]]})
        with pytest.raises(ugb.PlayerTimeoutError):
            pool.recv()


def test_an_end_is_delivered_without_waiting_for_a_decision():
    with ugb.make_pool(Script([ask(0)], [end(0, [9], 1, limit=True)], [ask(0, reward=2)])) as pool:
        pool.recv()
        pool.send({"a": [[0]]})
        decisions, ends = pool.recv()[A]
        assert decisions.obs.shape == (0, 1)
        pool.send({A: []})
        assert (ends.obs.item(), ends.reward.item(), ends.truncated.item()) == (9, 1, True)
        decisions, ends = pool.recv()[A]
        assert (decisions.first.item(), decisions.initial_reward.item(), len(ends)) == (True, 2, 0)


def test_players_can_be_answered_one_at_a_time():
    scripts = [Script(*[[ask(0), ask(1)]] * 2) for _ in range(2)]
    with ugb.make_pool(two_players(*scripts), players=2) as pool:
        assert pool.recv()[A].decisions.slots.tolist() == [0, 2, 1, 3]
        with pytest.raises(RuntimeError, match="send"):
            pool.recv()
        pool.send({A: [[0.75], [0.25]]}, slots={A: [3, 1]})
        assert (scripts[0].answers, scripts[1].actions()) == ([], [[0.25], [0.75]])
        assert pool.recv()[A].decisions.slots.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("actions", "slots", "words"),
    [
        ({A: [[0], [0]]}, None, "1 agents of 'B.*no action"),
        ({A: [[0]], B: [[0]]}, None, r"2 agents of 'A.*\(1, 1\)"),
        ({A: [[0], [0]], B: [[0]], "C": []}, None, "and not 'C'"),
        ({A: [[0], [0]], B: [[0]]}, {A: [0, 5], B: [0]}, r"\[5\] of 'A.*did not ask"),
        ({A: [[0]], B: [[0]]}, {A: [1], B: [0]}, r"\[0\] of 'A.*no action"),
        ({A: [[0], [0]]}, {A: [1, 1]}, "twice"),
        ({A: [[0], [0]], "A": [[0], [0]]}, None, "twice"),
    ],
)
def test_wrong_answers_send_nothing(actions, slots, words):
    with ugb.make_pool(script := Script({A: [ask(0), ask(1)], B: [ask(2)]})) as pool:
        with pytest.raises(ResetNeeded):
            pool.send(actions)
        pool.recv()
        with pytest.raises(ValueError, match=words):
            pool.send(actions, slots)
        assert (script.answers, pool.counts.actions_given) == ([], 0)
        pool.send({A: [[0], [0]], B: [[1]]})
        with pytest.raises(ValueError, match="No agent of 'B"):
            pool.send({B: [[1]]})
    assert script.actions(behavior=B) == [[1]]


def test_a_flattened_hybrid_keeps_each_row_with_its_mask():
    entries = [ask(agent, action_mask=np.arange(3) != agent) for agent in range(3)]
    with ugb.make_pool(script := Script(entries, branches=[3]), flatten_actions=True) as pool:
        np.testing.assert_array_equal(pool.recv()[A].decisions.action_mask, np.eye(3))
        pool.send({A: [[0.5, 0, 0, 0], [0.75, 0, 0, 0], [0.25, 0, 0, 0]]}, slots={A: [1, 2, 0]})
    assert script.actions() == [[0.25, 0], [0.5, 1], [0.75, 2]]


@pytest.mark.parametrize("make", [ugb.make_pool, ugb.make_vec])
def test_a_player_that_differs_from_its_siblings_is_refused(make):
    scripts = Script([ask(0, [1])]), Script([ask(0, [1, 2])])
    with pytest.raises(ugb.SceneMismatchError, match=r"In player 1.*same build"):
        make(two_players(*scripts), players=2)
    assert all(script.players[0].closed and not script.answers for script in scripts)


def test_each_player_has_its_own_seed_parameters_and_channels():
    scene = ugb.mock.load("line")
    with ugb.make_vec(scene, players=3, seed=2**31 - 2, parameters={"a": 1}) as envs:
        envs.reset()
        envs.set_parameters({"reach": 9}, players=[0, 2])
        envs.step([0, 0, 0])
        assert [launch.seed for launch in scene.launches] == [2**31 - 2, 2**31 - 1, 0]
        assert [launch.parameters.get("reach") for launch in scene.launches] == [9, None, 9]
        assert envs.parameters == {"a": 1}
        with pytest.raises(ValueError, match="no player 3"):
            envs.set_parameters({"reach": 2}, players=3)
    with pytest.raises(ValueError, match="cannot share"):
        ugb.make_vec(scene, players=2, side_channels=[ugb.side_channels.StatsSideChannel()])
    ugb.make_vec(
        scene, players=2, side_channels=lambda: [ugb.side_channels.StatsSideChannel()]
    ).close()
