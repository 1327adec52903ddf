"""A timeout counts only time that was spent waiting for the player."""

import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import unity_gym_bridge as ugb
from tests.support.processes import eventually, free_port, players_under
from tests.support.scripted import Script, ask, end
from unity_gym_bridge import compat, mock
from unity_gym_bridge.runtime.builds import resolve_build
from unity_gym_bridge.runtime.options import Settings

LINE = "Line?team=0"


def test_a_pause_between_send_and_recv_does_not_count(tmp_path):
    """The message is too large for the socket, so it cannot arrive during the pause."""
    spec = ugb.BehaviorSpec([ugb.SensorSpec("big", (3_000_000,))], ugb.ActionSpec(1))
    build = mock.write_build(mock.like(ugb.SceneSpec({"Big": spec}, {"Big": 1})), tmp_path)
    with ugb.make_pool(build, timeout=3, connect_timeout=60) as pool:
        pool.recv()
        pool.send({"Big": [[0]]})
        time.sleep(3.5)
        assert pool.recv()["Big"].decisions.obs.shape == (1, 3_000_000)


def test_a_slow_policy_for_others_does_not_count():
    def slow(obs, mask):
        time.sleep(0.1)
        return np.zeros((len(obs), 1))

    only_others = [{"B": [ask(1)]}] * 8
    script = Script({"A": [ask(0)]}, *only_others, {"A": [ask(0, reward=1)]})
    with ugb.make(script, behavior="A", others=slow, timeout=0.4) as env:
        env.reset()
        assert env.step([0])[1] == 1


def test_a_suspend_of_every_process_does_not_count(tmp_path):
    build = mock.write_build(mock.load("line", sleep_seconds=0.6), tmp_path)
    script = f"""
        import unity_gym_bridge as ugb
        with ugb.make({str(build)!r}, timeout=2, connect_timeout=60) as env:
            env.reset()
            print("stepping", flush=True)
            print(env.step(0)[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as python:
        python.stdout.readline()
        time.sleep(0.1)
        family = [own := psutil.Process(python.pid), *own.children(recursive=True)]
        for process in family:
            process.suspend()
        time.sleep(2.5)
        for process in family:
            process.resume()
        assert float(python.stdout.read()) == pytest.approx(-0.01)


@pytest.mark.parametrize("thinking_seconds", [0, 0.02])
def test_a_frozen_player_is_caught_beside_one_that_always_answers(thinking_seconds):
    scene = mock.load("line", freeze_at_step=1, misbehaving_seed=1)

    def play(pool):
        while True:
            asked = pool.recv()[LINE].decisions
            time.sleep(thinking_seconds)
            pool.send({LINE: [0] * len(asked)})

    with (
        ugb.make_pool(scene, players=2, seed=0, timeout=0.3) as pool,
        pytest.raises(ugb.PlayerTimeoutError, match="sent nothing"),
    ):
        play(pool)


def test_the_editor_has_no_timeout_unless_one_is_given():
    def limits(**options):
        resolve_build("editor", settings := Settings(options))
        return settings.connect_timeout, settings.timeout

    assert limits() == (np.inf, np.inf)
    assert limits(timeout=2) == (np.inf, 2)


def test_a_paused_editor_works_again_after_its_timeout(tmp_path, capsys):
    build, port, players = mock.write_build("line", tmp_path), free_port(), []

    def press_play():
        assert eventually(lambda: "Press Play" in capsys.readouterr().err, 30)
        socket.create_connection(("127.0.0.1", port)).close()  # it is open once we are told
        players.append(psutil.Popen([build, "--mlagents-port", str(port)]))

    (thread := threading.Thread(target=press_play)).start()
    try:
        with ugb.make("editor", port=port, timeout=1.5, connect_timeout=60) as env:
            env.reset()
            (player,) = players_under()
            player.suspend()
            with pytest.raises(ugb.PlayerTimeoutError, match="paused, as at a breakpoint"):
                env.step(0)
            player.resume()
            env.reset()
            assert env.step(0)[1] == pytest.approx(-0.01)
            assert (env.counts.transitions, env.counts.abandoned) == (1, 1)
    finally:
        thread.join()
        for process in [*players[0].children(recursive=True), players[0]]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        players[0].wait()


def test_under_compat_a_timeout_leaves_the_player():
    class Pausing(type(mock.load("line"))):
        def update(self):
            self.sleep_seconds = 1.0 if self.ticks == 2 else 0.0

    env = compat.UnityEnvironment(scene := Pausing(), timeout_wait=0.7)
    env.reset()
    with pytest.raises(compat.UnityTimeOutException):
        [env.step() for _ in range(4)]
    assert not scene.launches[-1].closed
    env.reset()
    assert (len(env.get_steps(LINE)[0]), len(scene.launches)) == (1, 1)
    env.close()


@pytest.mark.parametrize("mode", ["same_step", "disabled"])
def test_the_last_ends_of_a_behavior_that_vanishes_come_before_the_error(mode):
    script = Script([ask(0), ask(1)], [end(0, [8], 1), end(1, [9], 2)])
    with ugb.make_vec(script, timeout=0.1, autoreset_mode=mode, uneven="raise") as envs:
        envs.reset()
        obs, rewards, terminated, _, info = envs.step([[0], [0]])
        assert (obs.tolist(), rewards.tolist()) == ([[8], [9]], [1, 2])
        assert terminated.all()
        assert not info["acting"].any()
        assert envs.counts.transitions == 2
        with pytest.raises(ugb.PlayerTimeoutError):
            envs.reset()
        assert envs.reset()[0].tolist() == [[0], [1]]


def test_evaluate_gives_up_on_a_scene_without_ends():
    script = Script(*[[ask(0)]] * 20)
    with pytest.raises(ugb.SceneMismatchError, match=r"10 decisions.*max_steps="):
        ugb.evaluate(script, lambda obs, mask: np.zeros((1, 1)), max_steps=10)
