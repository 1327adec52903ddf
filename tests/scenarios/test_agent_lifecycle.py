import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.support.scripted import Script, ask, end


def reordering():
    return Script([ask(0), ask(1), ask(2)], [ask(2), ask(0), ask(1)], [ask(1), ask(2), ask(0)])


def test_each_row_keeps_its_agent():
    script = reordering()
    with ugb.make_vec(script) as envs:
        envs.reset()
        for _ in range(2):
            obs, *_ = envs.step([[0.0], [0.25], [0.5]])
            assert obs.tolist() == [[0], [1], [2]]
    assert script.actions(0) == [[0], [0.25], [0.5]]
    assert script.actions(1) == [[0.5], [0], [0.25]]


def test_make_controls_one_agent_and_warns_once(recwarn):
    script = reordering()
    with ugb.make(script) as env:
        env.reset()
        assert [env.step([0.5])[0].tolist() for _ in range(2)] == [[0], [0]]
    assert script.actions(1) == [[0], [0.5], [0]]
    (warning,) = recwarn
    assert all(word in str(warning.message) for word in ("3 agents", "make_vec", "others="))
    assert warning.filename == __file__


def test_a_message_with_only_a_terminal_is_folded_in():
    script = Script([ask(0), ask(1)], [end(0, [9], -1)], [ask(0), ask(1, reward=0.1)])
    with ugb.make_vec(script) as envs:
        envs.reset()
        obs, rewards, terminated, truncated, info = envs.step(np.ones((2, 1)))
    assert rewards == pytest.approx([-1, 0.1])
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, False])
    assert (obs.tolist(), info["final_obs"][0].tolist()) == ([[0], [1]], [9])
    assert info["final_obs"][1] is None
    assert script.actions(1) == []


@pytest.mark.parametrize("limit", [True, False])
def test_a_terminal_ends_the_episode_and_the_decision_beside_it_starts_the_next(limit):
    script = Script([ask(0, [1])], [end(0, [5], 1, limit), ask(0, [0])])
    with ugb.make(script) as env:
        env.reset()
        obs, reward, terminated, truncated, _ = env.step([0])
        assert (obs.tolist(), reward, terminated, truncated) == ([5], 1, not limit, limit)
        assert env.reset()[0].tolist() == [0]
    assert len(script.answers) == 1


@pytest.mark.parametrize("apart", [True, False])
def test_ending_twice_is_one_episode(apart):
    entries = [end(0, reward=1), end(0), ask(0, [7])]
    messages = [[entry] for entry in entries] if apart else [entries]
    with ugb.make_vec(Script([ask(0)], *messages)) as envs:
        envs.reset()
        obs, rewards, terminated, _, _ = envs.step([[0]])
        assert (obs.tolist(), rewards.tolist(), terminated.tolist()) == ([[7]], [1], [True])
        assert (envs.counts.transitions, envs.counts.terminals_dropped) == (1, 1)
    with ugb.make(Script([ask(0)], *messages)) as env:
        env.reset()
        assert env.step([0])[1:3] == (1, True)
        assert env.reset()[0].tolist() == [7]


def reloading():
    return Script([ask(0)], *([end(agent, reward=1), ask(agent + 1)] for agent in range(10)))


def test_new_ids_take_the_vacated_slot():
    with ugb.make(reloading()) as env, ugb.make_vec(reloading()) as envs:
        envs.reset()
        for episode in range(10):
            assert env.reset()[0].tolist() == [episode]
            assert env.step([0])[1:3] == (1, True)
            obs, _, terminated, _, _ = envs.step([[0]])
            assert (obs.tolist(), terminated.tolist()) == ([[episode + 1]], [True])
