import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import unity_gym_bridge as ugb
from unity_gym_bridge.envs.registration import MOCK_IDS
from unity_gym_bridge.mock.scenes import SCENES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_mock_scene_has_an_id():
    assert {name.lower() for name in MOCK_IDS} == set(SCENES)


@pytest.mark.parametrize("name", MOCK_IDS)
def test_gymnasium_makes_and_checks_it(name):
    with gymnasium.make(f"ugb/{name}-v0") as env:
        assert env.reset(seed=0)[0] in env.observation_space
        check_env(env.unwrapped)


def test_any_build_has_an_id(tmp_path):
    build = str(ugb.mock.write_build("grid", tmp_path))
    with gymnasium.make("ugb/Build-v0", build=build, render_mode="rgb_array_list") as env:
        env.reset()
        env.step(0)
        assert len(env.render()) == 2
        assert gymnasium.envs.registration.EnvSpec.from_json(env.unwrapped.spec.to_json())


@pytest.mark.parametrize(
    ("options", "rows"), [({}, 12), ({"num_envs": 24}, 24), ({"players": 3}, 36)]
)
def test_make_vec_launches_enough_players(options, rows):
    with gymnasium.make_vec("ugb/Ball-v0", **options) as envs:
        assert envs.reset()[0].shape == (rows, 4)


def test_make_vec_refuses_a_part_of_a_player():
    with pytest.raises(ValueError, match="multiple of 12"):
        gymnasium.make_vec("ugb/Ball-v0", num_envs=8)
