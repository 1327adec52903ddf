import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence

import unity_gym_bridge as ugb
from tests.support.scripted import Script, ask, end
from unity_gym_bridge.mock.scenes import SCENES

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
@pytest.mark.parametrize("options", [{}, {"flatten_actions": True, "images": "float"}])
@pytest.mark.parametrize("name", SCENES)
def test_gymnasiums_checker_passes(name, options):
    behavior = next(iter(ugb.inspect(f"mock:{name}", steps=1).behaviors))
    with ugb.make(f"mock:{name}", behavior=behavior, **options) as env:
        check_env(env)


@pytest.mark.parametrize("make", [ugb.make, ugb.make_vec])
def test_returned_arrays_are_the_callers(make):
    with make("mock:grid", seed=0) as env, make("mock:grid", seed=0) as twin:
        env.action_space.seed(0)
        kept = [env.reset()]
        twin.reset()
        snapshots = [copy.deepcopy(kept[0])]
        for _ in range(3):
            action = env.action_space.sample()
            kept.append(env.step(action))
            snapshots.append(copy.deepcopy(kept[-1]))
            spoiled = twin.step(action)
            assert data_equivalence(spoiled, kept[-1])
            spoiled[0][:] = spoiled[4]["action_mask"][:] = 0
            if make is ugb.make and any(spoiled[2:4]):
                break
        assert data_equivalence(kept, snapshots, exact=True)


@pytest.mark.parametrize("images", ["uint8", "float"])
def test_render_gives_the_camera_frame(images):
    with ugb.make("mock:grid", seed=0) as plain:
        expected = plain.reset()[0]
    with ugb.make("mock:grid", seed=0, images=images, render_mode="rgb_array") as env:
        env.reset()
        assert data_equivalence(env.render(), expected, exact=True)
    with ugb.make_vec("mock:grid", seed=0, images=images, render_mode="rgb_array") as envs:
        envs.reset()
        assert len(envs.render()) == envs.num_envs
        assert data_equivalence(envs.render()[0], expected, exact=True)


def test_rendering_needs_a_camera():
    with pytest.raises(ValueError, match="camera sensor"):
        ugb.make(script := Script([ask(0)]), render_mode="rgb_array")
    assert script.players[0].closed


def test_stepping_needs_a_reset_before_and_after_an_episode():
    with ugb.make(Script([ask(0)], [end(0)])) as env, ugb.make_vec("mock:line") as envs:
        for unstarted in (env, envs):
            with pytest.raises(ResetNeeded):
                unstarted.step([0])
        env.reset()
        env.step([0])
        with pytest.raises(ResetNeeded):
            env.step([0])


@pytest.mark.parametrize("make", [ugb.make, ugb.make_vec])
def test_a_closed_env_says_so(make):
    env = make("mock:line")
    env.reset()
    env.close()
    env.close()
    for call in (env.reset, lambda: env.step(env.action_space.sample())):
        with pytest.raises(ugb.UnityError, match="closed"):
            call()


def test_gymnasiums_wrappers_work():
    with ugb.make_vec("mock:ball", seed=0) as inner:
        envs = gymnasium.wrappers.vector.DictInfoToList(inner)
        envs.reset()
        infos = [info for _ in range(30) for info in envs.step(np.ones((12, 2)))[4]]
    assert any("final_obs" in info and not info["final_info"]["acting"] for info in infos)
