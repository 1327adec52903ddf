import runpy
from pathlib import Path

import numpy as np
import pytest

from tests.support.scripted import Script, ask, end

gym = pytest.importorskip("gym")
from gym.utils.env_checker import check_env  # noqa: E402

from unity_gym_bridge.integrations.gym import make  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "options",
    [
        {"build": "mock:line"},
        {"build": "mock:grid"},
        {"build": "mock:tag", "behavior": "Tag?team=0"},
    ],
)
def test_the_installed_gyms_checker_passes(monkeypatch, options):
    monkeypatch.setattr(np, "bool8", np.bool_, raising=False)  # gym's checker predates NumPy 2
    with make(**options) as env:
        assert isinstance(env, gym.Env)
        assert isinstance(env.action_space, gym.Space)
        check_env(env)


@pytest.mark.parametrize("limit", [False, True])
def test_both_apis_tell_truncation_from_termination(limit):
    messages = [ask(0, [1])], [end(0, [9], 2, limit), ask(0, [3])]
    with make(Script(*messages), api="0.21") as env:
        assert env.reset().tolist() == [1]
        obs, reward, done, info = env.step([0])
        assert (obs.item(), reward, done, info["TimeLimit.truncated"]) == (9, 2, True, limit)
        assert env.reset(return_info=True)[0].tolist() == [3]
        assert env.counts.transitions == 1
    with make(Script(*messages), api="0.26") as env:
        env.reset()
        assert env.step([0])[1:4] == (2, not limit, limit)


def test_the_four_value_api_seeds_and_renders():
    with make("mock:grid", api="0.21") as env:
        env.seed(4)
        first, second = env.reset(), env.reset()
        np.testing.assert_array_equal(env.render("rgb_array"), second)
        np.testing.assert_array_equal(env.reset(seed=4), first)
        assert not np.array_equal(first, second)


def test_the_example_ends_with_a_good_score(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["train_gym.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/train_gym.py"))
    assert float(capsys.readouterr().out.rpartition("score: ")[2]) > 0.8
