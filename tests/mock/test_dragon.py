import numpy as np
import pytest

import unity_gym_bridge as ugb

WAIT, RUN, CHARGE = range(3)
EXPERT = ugb.mock.load("dragon").expert


def rounds(policy, steps=120):
    """For each round, what the group earned and what its members did."""
    results, earned = [], np.zeros((8, 2))
    with ugb.make_groups("mock:dragon", seed=0) as envs:
        obs, _ = envs.reset()
        assert obs.shape == (8, 3, 4)
        for _ in range(steps):
            obs, _, terminated, truncated, info = envs.step(policy(obs))
            earned += np.c_[info["group_reward"], info["member_rewards"].sum(axis=1)]
            results += map(tuple, earned[terminated | truncated])
            earned[terminated | truncated] = 0
    return results


def test_the_expert_always_wins_and_mostly_at_the_cost_of_one_member():
    results = rounds(EXPERT)
    assert set(results) == {(1, 0), (1, -0.25)}
    assert results.count((1, -0.25)) / len(results) == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("choices", [[WAIT], [RUN], [CHARGE], [WAIT, RUN, CHARGE]])
def test_blind_policies_earn_under_half_of_the_experts_return(choices):
    rng = np.random.default_rng(0)
    assert np.sum(rounds(lambda obs: rng.choice(choices, (8, 3))), axis=1).mean() < 0.4


def test_one_arena_suits_rounds_and_the_dead_share_the_win():
    pytest.importorskip("pettingzoo", "1.24")
    returns = set()
    scene = ugb.mock.load("dragon", arenas=1)
    with ugb.make_parallel(scene, episodes="rounds", group_reward="add", seed=0) as env:
        for _ in range(20):
            (obs, _), earned = env.reset(), np.zeros(3)
            while env.agents:
                obs, rewards, *_ = env.step({agent: EXPERT(obs[agent]) for agent in env.agents})
                earned += list(rewards.values())
            returns.add(tuple(sorted(earned)))
    assert returns == {(1, 1, 1), (0.75, 1, 1)}


def test_a_scene_without_arenas_is_refused():
    with pytest.raises(ValueError, match="arenas"):
        ugb.make_groups(ugb.mock.load("dragon", arenas=0))
