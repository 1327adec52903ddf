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
