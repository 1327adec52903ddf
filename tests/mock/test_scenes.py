import itertools
from collections import defaultdict

import numpy as np
import pytest

import unity_gym_bridge as ugb
from unity_gym_bridge import mock

CONSTANT_ACTIONS = {
    "ball": list(itertools.product([-1, 0, 1], repeat=2)),
    "line": range(3),
    "grid": range(5),
}
EPISODES = {"ball": 36, "line": 100, "grid": 100}


def mean_return(name, policy):
    """Over the same number of episodes for each agent, so that short ones don't count more."""
    running, finished = defaultdict(float), defaultdict(list)
    with ugb.connect(mock.load(name), seed=0) as unity:
        ((behavior, result),) = unity.reset().items()
        agents = result.agent_id.tolist()
        each = EPISODES[name] // len(agents)
        while any(len(finished[agent]) < each for agent in agents):
            asking = result.decisions
            mask = None if asking.action_mask is None else (~asking.action_mask[0]).astype(np.int8)
            result = unity.step({behavior: policy(asking.obs[0], mask)})[behavior]
            for agent, reward, done in zip(
                result.agent_id, result.reward, result.done, strict=True
            ):
                running[agent] += reward
                if done:
                    finished[agent].append(running.pop(agent))
    return np.mean([returns[:each] for returns in finished.values()])


@pytest.mark.parametrize(
    ("name", "expert", "blind"), [("ball", 4.5, 0.5), ("line", 0.9, 0.25), ("grid", 0.9, 0.25)]
)
def test_the_expert_far_outdoes_blind_policies(name, expert, blind):
    rng = np.random.default_rng(0)

    def random(obs, mask):
        if mask is None:
            return rng.uniform(-1, 1, (len(obs), 2))
        return (rng.random(mask.shape) * mask).argmax(axis=1)

    assert mean_return(name, mock.load(name).expert) > expert
    assert mean_return(name, random) < blind
    for action in CONSTANT_ACTIONS[name]:
        assert mean_return(name, lambda obs, mask, action=action: [action] * len(obs)) < blind


def test_balls_end_at_different_times_even_when_none_drops():
    scene, ends = mock.load("ball"), []
    with ugb.connect(scene, seed=0) as unity:
        ((behavior, result),) = unity.reset().items()
        for _ in range(61):
            result = unity.step({behavior: scene.expert(result.decisions.obs[0])})[behavior]
            ends.append(result.max_step.sum())
    assert ends[-12:] == [1] * 12


def test_grid_masks_moves_off_the_board():
    with ugb.connect(mock.load("grid"), seed=0) as unity:
        (result,) = unity.reset().values()
    blue = result.obs[0][..., 2] > 0
    edges = [blue[:, 0], blue[:, -1], blue[:, :, 0], blue[:, :, -1]]
    at_edge = np.stack([edge.any(axis=1) for edge in edges], axis=1)
    np.testing.assert_array_equal(result.action_mask[0][:, 1:], at_edge)


def test_load_forgives_case_and_spaces_and_takes_settings():
    scene = mock.load(" Ball\n", protocol="0.15.0")
    assert (type(scene).__name__, scene.protocol) == ("Ball", "0.15.0")
    assert mock.load("ball").protocol == "1.5.0"


def test_load_lists_the_names():
    with pytest.raises(ValueError, match=r"no mock scene 'bal'.*ball, grid, line"):
        mock.load("bal")


def random_tagger(rng):
    def policy(obs, mask):
        grab = (rng.random(mask.shape) * mask).argmax(axis=1)
        return {"continuous": rng.uniform(-1, 1, (len(obs), 2)), "discrete": grab}

    return policy


def constant_tagger(run, grab):
    return lambda obs, mask: {"continuous": [run] * len(obs), "discrete": [grab] * len(obs)}


def random_cell(rng):
    return lambda obs, mask: (rng.random(mask.shape) * mask).argmax(axis=1)


def match(name, team, policy, rival, steps):
    """One team's rewards at its ends, and its sums of all rewards and all group rewards."""
    ends, reward, group_reward = [], 0, 0
    with ugb.make_pool(f"mock:{name}", seed=0, group_reward="separate") as pool:
        for _ in range(steps):
            actions = {}
            for behavior, (asking, ended) in pool.recv().items():
                ours = behavior.endswith(f"team={team}")
                if ours:
                    ends += ended.reward.tolist()
                    reward += asking.reward.sum() + ended.reward.sum()
                    group_reward += asking.group_reward.sum() + ended.group_reward.sum()
                if len(asking):
                    actions[behavior] = (policy if ours else rival)(asking.obs, asking.action_mask)
            pool.send(actions)
    return ends, reward, group_reward


@pytest.mark.parametrize("team", [0, 1])
def test_the_tag_expert_far_outdoes_blind_policies(team):
    def play(policy):
        return match("tag", team, policy, random_tagger(np.random.default_rng(0)), 150)

    _, reward, group_reward = play(mock.load("tag").expert)
    assert reward > 8
    assert group_reward >= 4
    assert play(random_tagger(np.random.default_rng(1)))[1] < 2
    for run, grab in [((0, 0), 0), ((0, 0), 1), ((1, 0), 1), ((0.3, 0), 1), ((1, 1), 1)]:
        assert play(constant_tagger(run, grab))[1] < 2


def test_tagged_agents_return_under_new_ids_and_rounds_end_both_ways():
    scene = mock.load("tag")
    with ugb.connect(scene, seed=0) as unity:
        results = unity.reset()
        assert [results[name].group_id.tolist() for name in sorted(results)] == [[1, 1], [2, 2]]
        idle = {name: {"continuous": np.zeros((2, 2)), "discrete": [0, 0]} for name in results}
        truncated = [sum(r.max_step.sum() for r in unity.step(idle).values()) for _ in range(60)]
        assert sum(truncated) == 4

    options = {"behavior": "Tag?team=1", "others": scene.expert, "group_reward": "separate"}
    with ugb.make_pool(scene, seed=0, **options) as pool:
        for _ in range(30):
            ((name, (asking, ended)),) = pool.recv().items()
            assert not ended.truncated.any()
            assert set(asking.slots) <= {0, 1}
            pool.send({name: constant_tagger((0, 0), 0)(asking.obs, None)} if len(asking) else {})
        assert pool.pop_stats()["tags_per_round"].mean >= 4
    ids = [agent.agent_id for agent in scene.launches[-1].scene.agents]
    assert ids[:2] == [0, 1]
    assert min(ids[2:]) > 3


@pytest.mark.parametrize("team", [0, 1])
def test_the_tictactoe_expert_never_loses_and_blind_policies_do(team):
    expert, random = mock.load("tictactoe").expert, random_cell(np.random.default_rng(0))
    results = match("tictactoe", team, expert, random, 600)[0]
    assert min(results) == 0
    assert np.mean(results) > 0.75
    assert set(match("tictactoe", team, expert, expert, 40)[0]) == {0}
    for blind in (random, lambda obs, mask: mask.argmax(axis=1)):
        assert np.mean(match("tictactoe", team, blind, expert, 200)[0]) < -0.7
    for cell in range(9):
        results = match("tictactoe", team, lambda obs, mask, cell=cell: [cell], expert, 20)[0]
        assert set(results) == {-1}


X, O = "TicTacToe?team=0", "TicTacToe?team=1"  # noqa: E741


def test_a_taken_cell_is_masked_and_loses():
    with ugb.connect("mock:tictactoe") as unity:
        unity.reset()
        second = unity.step({X: [4]})[O]
        assert second.obs[0].tolist() == [[0, 0, 0, 0, -1, 0, 0, 0, 0]]
        assert np.flatnonzero(second.action_mask[0]).tolist() == [4]
        results = unity.step({O: [4]})
    assert [results[team].terminals.reward.tolist() for team in (X, O)] == [[1], [-1]]
    assert [results[team].decisions.n_agents() for team in (X, O)] == [0, 1]


@pytest.mark.parametrize("moves", range(5))
def test_a_reset_in_mid_game_places_no_mark(moves):
    with ugb.connect("mock:tictactoe") as unity:
        unity.reset()
        for move in range(moves):
            unity.step({(X, O)[move % 2]: [move + 1]})
        assert unity.reset()[X].obs[0].tolist() == [[0] * 9]
        assert unity.step({X: [8]})[O].obs[0].tolist() == [[0] * 8 + [-1]]
