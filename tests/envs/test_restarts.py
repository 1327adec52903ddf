import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import unity_gym_bridge as ugb
from tests.support.scripted import Script, ask, end
from unity_gym_bridge import mock
from unity_gym_bridge.runtime.builds import Build
from unity_gym_bridge.runtime.engine import Engine

pytestmark = pytest.mark.filterwarnings("ignore:Restarting player")


def holds(counts):
    parts = counts.transitions + counts.outstanding + counts.ignored + counts.abandoned
    return counts.actions_given == parts


@pytest.mark.parametrize("fault", ["crash_at_step", "freeze_at_step"])
def test_only_the_lost_players_episodes_are_truncated(fault):
    scene = mock.load("ball", misbehaving_seed=6, **{fault: 3})
    options = {"players": 2, "seed": 5, "timeout": 0.5, "time_scale": 7}
    with (
        ugb.make_vec(scene, max_restarts=1, parameters={"a": 1}, **options) as envs,
        ugb.make_vec("mock:ball", seed=5) as undisturbed,
    ):
        envs.set_parameters({"slope": 0.5}, players=1)
        obs = envs.reset()[0]
        undisturbed.reset()
        for step in range(1, 6):
            before = obs
            obs, rewards, terminated, truncated, info = envs.step(np.zeros((24, 2)))
            np.testing.assert_array_equal(obs[:12], undisturbed.step(np.zeros((12, 2)))[0])
            assert info["restarted"].tolist() == [False] * 12 + [step == 3] * 12
            if step == 3:
                np.testing.assert_array_equal(np.stack(info["final_obs"][12:]), before[12:])
                assert truncated[12:].all()
                assert not terminated[12:].any()
                assert not rewards[12:].any()
        assert (envs.counts.restarts, envs.counts.abandoned, holds(envs.counts)) == (1, 12, True)
    _, lost, new = scene.launches
    assert (new.parameters, new.engine["time_scale"]) == ({"a": 1, "slope": 0.5}, 7)
    assert lost.closed
    assert new.seed not in (5, 6)


def test_restarts_are_limited_announced_and_repeatable():
    def seeds():
        scene = mock.load("line", crash_at_step=1)
        with ugb.make(scene, seed=0, max_restarts=2) as env:
            for number in (1, 2):
                first = env.reset()[0]
                with pytest.warns(ugb.UnityWarning, match=rf"\({number} of 2\).*code 3"):
                    obs, _, terminated, truncated, info = env.step(0)
                assert obs.tolist() == first.tolist()
                assert (terminated, truncated, info["restarted"]) == (False, True, True)
            env.reset()
            with pytest.raises(ugb.PlayerExitedError, match="max_restarts=2") as caught:
                env.step(0)
            assert caught.value.exit_code == 3
        return [launch.seed for launch in scene.launches]

    assert seeds() == seeds()
    assert len(set(seeds())) == 3


def test_a_player_that_never_started_is_not_restarted():
    with pytest.raises(ugb.PlayerExitedError):
        ugb.make(scene := mock.load("line", crash_at_step=0), max_restarts=5)
    assert len(scene.launches) == 1


def ends_then_freezes():
    return Script([ask(0), ask(1)], [end(0, [9], 1)])


def test_a_real_end_just_before_the_loss_stays_real():
    with ugb.make_vec(ends_then_freezes(), max_restarts=1, timeout=0.1) as envs:
        envs.reset()
        _, rewards, terminated, _, info = envs.step([[0], [0]])
    assert (rewards.tolist(), terminated.tolist()) == ([1, 0], [True, False])
    assert info["restarted"].tolist() == info["final_info"]["restarted"].tolist() == [False, True]


def test_the_pool_flags_a_restart():
    with ugb.make_pool(ends_then_freezes(), max_restarts=1, timeout=0.1) as pool:
        pool.recv()
        pool.send({"A": [[0], [0]]})
        assert pool.recv()["A?team=0"].terminals.restarted.tolist() == [False]
        decisions, ends = pool.recv()["A?team=0"]
        assert (ends.slots.item(), ends.truncated.item(), ends.restarted.item()) == (1, True, True)
        assert decisions.first.all()
        assert holds(pool.counts)


def test_pettingzoo_ends_its_episode_at_a_restart():
    pytest.importorskip("pettingzoo", "1.24")
    with ugb.make_parallel(ends_then_freezes(), max_restarts=1, timeout=0.1) as env:
        env.reset()
        infos = env.step({agent: [0] for agent in env.agents})[4]
        assert ([info["restarted"] for info in infos.values()], env.agents) == ([False, True], [])
        assert len(env.reset()[0]) == 2


def test_a_restart_plays_back_from_a_recording(tmp_path):
    def flags(build, **options):
        with ugb.make_vec(build, max_restarts=3, **options) as envs:
            envs.reset()
            return [envs.step([0])[4]["restarted"].item() for _ in range(6)]

    live = flags(mock.load("line", crash_at_step=3), record=tmp_path / "run")
    assert live == flags(f"playback:{tmp_path}/run") == [False, False, True] * 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_reset_works_after_an_exception_inside_a_mock(error):
    class Interrupting(type(mock.load("line"))):
        def update(self):
            if self.parameter("fail", 0):
                raise error

    with ugb.make(Interrupting()) as env:
        env.reset()
        env.set_parameters({"fail": 1})
        with pytest.raises(error):
            env.step(0)
        env.reset(options={"parameters": {"fail": 0}})
        assert env.step(0)[1] == pytest.approx(-0.01)
        assert holds(env.counts)


def test_a_reset_during_a_relaunch_drops_the_lost_episodes():
    scripts = iter([Script([ask(0)]), Script(*[[ask(0)]] * 9999), Script([ask(0, [5])])])
    build = Build(lambda index: next(scripts).open(index))
    with ugb.make_pool(build, players=2, max_restarts=1, timeout=0.05) as pool:
        while not pool.counts.restarts:
            pool.send({"A": np.zeros((len(pool.recv()["A?team=0"].decisions), 1))})
        pool.reset(players=0)
        decisions = []
        while 0 not in decisions:
            asked, ended = pool.recv()["A?team=0"]
            assert len(ended) == 0
            decisions = asked.slots.tolist()
            pool.send({"A": np.zeros((len(asked), 1))})


def test_a_reset_after_a_crash_does_not_repeat_the_run():
    with ugb.make(scene := mock.load("line", crash_at_step=1), seed=3) as env:
        env.reset()
        with pytest.raises(ugb.PlayerExitedError):
            env.step(0)
        env.reset()
    assert scene.launches[0].seed == 3 != scene.launches[1].seed


def test_actions_are_never_counted_twice(monkeypatch):
    with ugb.make("mock:line") as env:
        env.reset()
        monkeypatch.setattr(Engine, "recv", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            env.step(0)
        with pytest.raises(ResetNeeded):
            env.step(0)
        assert (env.counts.actions_given, holds(env.counts)) == (1, True)
