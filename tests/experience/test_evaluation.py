import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.support.scripted import Script, ask, end


def test_it_counts_the_first_episodes_to_begin_with_their_initial_reward():
    script = Script(
        [ask(0, reward=1), ask(1)],
        [ask(0, reward=2), end(1, reward=1), ask(1)],
        [ask(0), end(1, reward=100), ask(1)],
        [end(0, reward=4)],
    )
    found = ugb.evaluate(script, lambda obs, mask: np.zeros((len(obs), 1)), episodes=2)
    assert (found.mean_return, found.expert_return, found.score) == (4, None, None)


def test_a_blind_policy_scores_near_zero_and_the_expert_one():
    scene = ugb.mock.load("line")
    assert ugb.evaluate(scene, scene.expert, seed=1).score == 1
    blind = ugb.evaluate(scene, lambda obs, mask: scene.expert(obs * 0), seed=1, episodes=300)
    assert blind.score == pytest.approx(0, abs=0.25)
    assert str(blind).splitlines()[-1] == f"score: {blind.score:.2f}"
