import multiprocessing
from functools import partial

import pytest

import unity_gym_bridge as ugb

vec_env = pytest.importorskip("stable_baselines3.common.vec_env")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_subproc_vec_env_steps_beside_an_open_env(tmp_path, method):
    build = ugb.mock.write_build("line", tmp_path)
    with ugb.make(build) as own:
        own.reset()
        envs = vec_env.SubprocVecEnv([partial(ugb.make, build)] * 4, start_method=method)
        envs.reset()
        assert envs.step([0] * 4)[1] == pytest.approx([-0.01] * 4)
        envs.close()
        assert own.step(0)[1] == pytest.approx(-0.01)
