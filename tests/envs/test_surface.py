"""What users see of every view, adapter and function."""

import importlib
import inspect
import pydoc
import re
import typing

import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.support.extras import skipping_missing_extras
from unity_gym_bridge import mock

ADAPTERS = ["gym", "rllib", "sb3", "tianshou", "torchrl"]
MAKERS = [name for name in ugb.__all__ if name.startswith("make")] + ADAPTERS


def maker(name):
    if name in ("make_aec", "make_parallel"):
        pytest.importorskip("pettingzoo", "1.24")
    if name not in ADAPTERS:
        return getattr(ugb, name)
    with skipping_missing_extras():
        return importlib.import_module(f"unity_gym_bridge.integrations.{name}").make


@pytest.mark.parametrize("name", [*MAKERS, "evaluate", "connect", "inspect"])
def test_help_and_completion_show_every_option(name):
    function = maker(name)
    options = ugb.PlayerOptions if name in ("connect", "inspect") else ugb.ViewOptions
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    parameters = inspect.signature(function).parameters
    assert parameters.keys() >= options.__annotations__.keys()
    assert {p for p in parameters if not re.search(rf"^ +{p}: \S", text, re.M)} == {"options"}
    hints = typing.get_type_hints(function)
    assert hints["build"] == ugb.BuildLike
    assert typing.get_type_hints(typing.get_args(hints["options"])[0]).keys() <= parameters.keys()


@pytest.mark.parametrize("name", MAKERS)
def test_the_defaults_that_help_shows_can_be_passed(name):
    function = maker(name)
    arguments = inspect.signature(function).bind("mock:line")
    arguments.apply_defaults()
    function(*arguments.args, **arguments.kwargs).close()


@pytest.mark.parametrize("name", MAKERS)
def test_every_env_has_the_same_members(name):
    env = maker(name)("mock:line", seed=4)
    assert (env.behavior, env.behaviors) == ("Line?team=0", ["Line?team=0"])
    assert (env.unity_seed, env.counts.actions_given, env.closed) == (4, 0, False)
    assert {"counts", "set_parameters", "pop_stats"} <= set(dir(env))
    ugb.close_all()
    assert env.closed
    assert getattr(env, "is_closed", True)


def test_several_behaviors_have_no_one_name():
    with ugb.make_pool("mock:tag") as pool, pytest.raises(AttributeError, match="behaviors"):
        _ = pool.behavior


def test_num_envs_points_to_players():
    with pytest.raises(TypeError, match="players="):
        ugb.make_vec("mock:ball", num_envs=2)


@pytest.mark.parametrize("name", ["make_pool", "make_aec"])
@pytest.mark.parametrize("scene", ["Tag", "TicTacToe"])
def test_a_short_name_means_all_its_teams(name, scene):
    with maker(name)(f"mock:{scene}", behavior=scene, spec=ugb.inspect(f"mock:{scene}")) as env:
        assert env.behaviors == [f"{scene}?team=0", f"{scene}?team=1"]


def test_a_team_that_appears_later_is_controlled_unless_others_names_it():
    def teams(**options):
        with ugb.make_pool("mock:tictactoe", behavior="TicTacToe", **options) as pool:
            for _ in range(4):
                steps = pool.recv()
                pool.send({n: s.decisions.action_mask.argmax(1) for n, s in steps.items()})
            return [name[-1] for name in pool.behaviors]

    assert teams() == ["0", "1"]
    assert teams(others={"TicTacToe?team=1": mock.load("tictactoe").expert}) == ["0"]


@pytest.mark.parametrize("kind", ["attribute", "method"])
def test_a_network_with_its_own_act_is_called_as_a_function(kind):
    class Network:
        calls = 0

        def __call__(self, obs, mask):
            self.calls += 1
            return np.zeros((len(obs), 2))

    if kind == "method":
        Network.act = lambda self, obs: 1 / 0
    network = Network()
    if kind == "attribute":
        network.act = np.tanh
    with ugb.make("mock:ball", others=network) as env:
        env.reset()
        env.step([0, 0])
    assert network.calls == 1
    ugb.evaluate("mock:ball", network, episodes=1)
    assert network.calls > 1


def test_adapters_over_a_default_vector_env_give_the_last_observation_at_an_end():
    with skipping_missing_extras():
        from unity_gym_bridge.integrations.tianshou import UnityTianshouEnv
        from unity_gym_bridge.integrations.torchrl import UnityTorchRLEnv

    with UnityTianshouEnv(ugb.make_vec("mock:line"), masks=False) as env:
        env.reset()
        while not (step := env.step([2]))[2].any():
            pass
        assert step[0][0, 0] == 1
    with UnityTorchRLEnv(ugb.make_vec("mock:line")) as env:
        path = env.rollout(20, lambda td: td.set("action", td["acting"][:, 0] * 2))
        assert path["next", "observation"][0, -1, 0] == 1
