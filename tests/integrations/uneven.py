"""Scenes with uneven timing, and a check of what a learner stored from them."""

from collections import defaultdict

import numpy as np
import pytest

from tests.support.ledger import Generated, Ledger, _episode


@pytest.fixture(params=["generated", "ondemand", "elimination"])
def uneven(request, tmp_path):
    """A build, its options, and a function that reads its ledger."""
    if request.param == "generated":
        scene = Generated(periods=(1, 2, 3, None), vanish_rate=0.1)
        return scene, {"seed": 0, "agents": 4}, lambda: Ledger.of_scene(scene)
    path = tmp_path / "ledger"
    options = {
        "args": ["--scene", request.param, "--ledger", path],
        "agents": 3 if request.param == "ondemand" else 4,
        "group_reward": "separate",
    }
    return request.getfixturevalue("real_player")(), options, lambda: Ledger.of_file(path)


def check_episodes(ledger, obs, actions, rewards, after, terminated, truncated, initial):
    """Each episode is stored in order and whole. Returns (return, length) for those that ended."""
    episodes, totals = defaultdict(list), []
    for index, own in enumerate(obs):
        episodes[_episode(own)].append(index)
    for episode, steps in episodes.items():
        assert obs[steps, 2].tolist() == list(range(len(steps)))
        assert actions[steps].tolist() == ledger.actions[episode][: len(steps)]
        assert {_episode(own) for own in after[steps]} == {episode}
        assert np.array_equal(after[steps, 2:4], np.c_[obs[steps, 2] + 1, actions[steps]])
        if obs.shape[1] > 4:
            assert np.array_equal(rewards[steps], after[steps, 4] - obs[steps, 4])
        ended = terminated[steps] | truncated[steps]
        assert not ended[:-1].any()
        assert len(ledger.actions[episode]) - len(steps) <= (0 if ended[-1] else 1)
        if ended[-1]:
            total, cut = ledger.ends[episode]
            totals.append((rewards[steps].sum() + initial[steps[0]], len(steps)))
            assert truncated[steps[-1]] == cut
            assert total in (None, totals[-1][0])
    return totals
