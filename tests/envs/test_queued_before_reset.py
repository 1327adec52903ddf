"""What is set or queued before reset() applies to the episode that it returns."""

from uuid import UUID

import numpy as np
import pytest

import unity_gym_bridge as ugb
from unity_gym_bridge import mock

CHANNEL = UUID(int=7)


class Reader(mock.Agent):
    """Observes the parameter and the last message, as they were when its episode began."""

    spec = ugb.BehaviorSpec([ugb.SensorSpec("start", (2,))], ugb.ActionSpec(1))
    max_step = 2

    def on_episode_begin(self):
        self.start = [self.scene.parameter("level", 0), self.scene.heard]

    def observe(self):
        return self.start


class Levels(mock.Scene):
    heard = 0

    def start(self):
        self.add(Reader())

    def on_message(self, channel, payload):
        self.heard = payload[0]


def finish(env):
    while not any(env.step([0])[2:4]):
        pass


def test_parameters_apply_after_opening_and_after_an_end():
    with ugb.make(Levels()) as env:
        for level in (1, 2, 3):
            env.set_parameters({"level": level})
            assert env.reset()[0][0] == level
            finish(env)


@pytest.mark.parametrize("seed", [None, 5])
def test_a_side_channel_message_applies(seed):
    channel = ugb.side_channels.RawBytesChannel(CHANNEL)
    with ugb.make(Levels(), side_channels=[channel], seed=5) as env:
        for value in (1, 2, 3):
            channel.send_raw_data(bytes([value]))
            assert env.reset(seed=seed)[0][1] == value
            finish(env)


def test_what_a_step_has_sent_needs_no_reset_of_unity():
    with ugb.make(scene := Levels()) as env:
        env.reset()
        env.set_parameters({"level": 4})
        finish(env)
        assert env.reset()[0][0] == 4
        assert scene.launches[-1].resets == 1


def test_only_the_players_with_something_queued_are_reset():
    with ugb.make_vec(scene := Levels(), players=2) as envs:
        envs.set_parameters({"level": 3}, players=1)
        assert envs.reset()[0][:, 0].tolist() == [0, 3]
        assert [launch.resets for launch in scene.launches] == [1, 2]


def test_parameters_apply_in_the_pool():
    with ugb.make_pool(Levels()) as pool:
        pool.set_parameters({"level": 3})
        pool.reset()
        (step,) = pool.recv().values()
        assert step.decisions.obs[0, 0] == 3


def test_parameters_apply_after_a_pettingzoo_episode():
    pytest.importorskip("pettingzoo", "1.24")
    with ugb.make_parallel(Levels()) as env:
        for level in (1, 2, 3):
            env.set_parameters({"level": level})
            assert [obs[0] for obs in env.reset()[0].values()] == [level]
            while env.agents:
                env.step({agent: [0] for agent in env.agents})


def test_a_reset_mask_never_resets_unity_even_if_it_covers_every_row():
    with ugb.make_vec(scene := Levels(), autoreset_mode="disabled") as envs:
        envs.reset()
        while not (ended := np.logical_or(*envs.step([[0]])[2:4])).any():
            pass
        envs.set_parameters({"level": 3})
        assert envs.reset(options={"reset_mask": ended})[0][0, 0] == 0
        assert scene.launches[-1].resets == 1
        envs.step([[0]])
        assert scene.launches[-1].parameters == {"level": 3}


def test_torchrl_resets_unity_only_when_the_user_resets():
    pytest.importorskip("torchrl")
    from unity_gym_bridge.integrations import torchrl

    with torchrl.make(scene := Levels()) as env:
        env.set_parameters({"level": 1})
        data = env.reset()
        assert data["observation"][0, 0] == 1
        while not (data := env.step(env.rand_action(data))["next"])["done"].all():
            pass
        env.set_parameters({"level": 2})
        assert env.maybe_reset(data)["observation"][0, 0] == 1
        assert scene.launches[-1].resets == 2


def test_tianshou_resets_unity_only_when_the_user_resets():
    pytest.importorskip("tianshou")
    from unity_gym_bridge.integrations import tianshou

    with tianshou.make(scene := Levels()) as env:
        env.set_parameters({"level": 1})
        assert env.reset()[0][0, 0] == 1
        while not np.any(env.step([[0]])[2:4]):
            pass
        env.set_parameters({"level": 2})
        assert env.reset([0])[0][0, 0] == 1
        assert scene.launches[-1].resets == 2
