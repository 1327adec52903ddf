"""Real processes: how they start, crash, time out and end."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium
import psutil
import pytest

import unity_gym_bridge as ugb
from tests.support.processes import (
    eventually,
    free_port,
    interrupt,
    is_running,
    players_under,
    wrapper,
    write_program,
)
from unity_gym_bridge import mock

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

ROOT = Path(__file__).parents[2]


def the_player():
    (player,) = players_under()
    return player


@pytest.fixture
def build(tmp_path):
    return lambda **settings: mock.write_build(mock.load("line", **settings), tmp_path / "build")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_async_vector_env_steps_beside_an_open_env(build, method):
    path = build()
    with ugb.make(path) as own:
        own.reset()
        envs = gymnasium.vector.AsyncVectorEnv([partial(ugb.make, path)] * 4, context=method)
        envs.reset()
        assert envs.step([0] * 4)[1] == pytest.approx([-0.01] * 4)
        envs.close()
        assert own.step(0)[1] == pytest.approx(-0.01)


def test_an_env_outlives_the_thread_that_opened_it(build):
    path = build()
    with ThreadPoolExecutor(2) as threads:
        envs = list(threads.map(ugb.make, [path] * 2))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda env: env.reset(), envs))
        assert list(threads.map(lambda env: env.step(0)[1], envs)) == pytest.approx([-0.01] * 2)
        list(threads.map(lambda env: env.close(), envs))


ENDINGS = {
    "ends": "pass",
    "raises": "raise KeyError",
    "ctrl-c": "signal.raise_signal(signal.SIGINT)",
    "killed": "os.kill(os.getpid(), 9)",
    "killed with a frozen player": "player.suspend(); os.kill(os.getpid(), 9)",
}


@pytest.mark.parametrize("launcher", [[], wrapper()], ids=["alone", "wrapped"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_no_player_is_left_behind(build, tmp_path, ending, launcher):
    script = f"""
        import os, signal, psutil, unity_gym_bridge as ugb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        env = ugb.make({str(build())!r}, launcher={launcher!r}, log_dir={str(tmp_path)!r})
        env.reset()
        family = psutil.Process().children(recursive=True)
        player = [p for p in family if "--mlagents-port" in p.cmdline()][-1]
        print(*(process.pid for process in family), flush=True)
        {ENDINGS[ending]}
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    pids = subprocess.run(command, capture_output=True, timeout=60).stdout.split()
    assert len(pids) >= 2 + bool(launcher)
    assert eventually(lambda: not any(is_running(int(pid)) for pid in pids))


def test_close_ends_a_player_that_ignores_the_request_to_quit(build):
    before = set(psutil.Process().children(recursive=True))
    env = ugb.make(build())
    family = [p for p in psutil.Process().children(recursive=True) if p not in before]
    the_player().suspend()
    env.close()
    env.close()
    assert not any(process.is_running() for process in family)


def test_close_all_frees_a_lost_envs_port(build):
    port = free_port()
    path = build()
    lost = [ugb.make(path, port=port), ugb.connect("mock:line")]
    with pytest.raises(ugb.LaunchError, match="close_all"):
        ugb.make(path, port=port)
    ugb.close_all()
    ugb.make(path, port=port).close()
    for owner in lost:
        with pytest.raises(ugb.UnityError, match="closed"):
            owner.reset()


def test_reset_works_after_ctrl_c_in_mid_step(build):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ugb.make_vec(build(freeze_at_step=2, misbehaving_seed=1), players=2, seed=0) as envs:
        envs.reset()
        envs.step([0, 0])
        threading.Timer(0.5, interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            envs.step([0, 0])
        signal.signal(signal.SIGINT, usual)
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step([0, 0])
        envs.reset()
        assert envs.step([0, 0])[1] == pytest.approx([-0.01] * 2)
        assert (envs.counts.transitions, envs.counts.abandoned) == (4, 2)


def test_a_crash_surfaces_with_its_code_and_log(build, tmp_path):
    with ugb.make_vec(build(crash_at_step=50), log_dir=tmp_path) as envs:
        envs.reset()
        for _ in range(49):
            envs.step([0])
        with pytest.raises(ugb.PlayerExitedError, match=r"(?is)code 3.*ends with.*crash"):
            envs.step([0])


@pytest.mark.filterwarnings("ignore:Restarting player")
def test_restarts_are_flagged_and_limited(build, tmp_path):
    with ugb.make_vec(build(crash_at_step=2), max_restarts=1, log_dir=tmp_path) as envs:
        envs.reset()
        assert [envs.step([0])[4]["restarted"].item() for _ in range(3)] == [False, True, False]
        with pytest.raises(ugb.PlayerExitedError, match="max_restarts=1"):
            envs.step([0])


def test_proxy_variables_do_not_divert_the_player(build, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, address)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with ugb.make(build()):
            player = the_player()
            assert address not in player.environ().values()
        assert os.environ["http_proxy"] == address
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


class NobodyAsks(mock.Scene):
    def start(self):
        pass


@pytest.mark.parametrize("stage", ["did not connect", "Decision Requester", "middle of a run"])
def test_each_stage_has_its_own_timeout(build, tmp_path, stage):
    options = {"timeout": 1, "connect_timeout": 30, "log_dir": tmp_path / "logs"}
    if stage == "did not connect":
        path = write_program(tmp_path / "silent", "import time; time.sleep(60)")
        options["connect_timeout"] = None
    elif stage == "Decision Requester":
        path = mock.write_build(NobodyAsks(), tmp_path)
    else:
        path = build(freeze_at_step=1)
    before = set(psutil.Process().children(recursive=True))

    def play():
        unity = ugb.connect(path, **options)
        unity.reset()
        unity.step({"Line?team=0": [0]})

    with pytest.raises(ugb.PlayerTimeoutError, match=stage) as caught:
        play()
    assert " 1 s" in str(caught.value)
    assert str(tmp_path / "logs") in str(caught.value)
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    "script", [["chaos.py", "--faults", "6", "--timeout", "3"], ["soak.py", "--steps", "5000"]]
)
def test_short_chaos_and_soak(script):
    subprocess.run([sys.executable, ROOT / "benchmarks" / script[0], *script[1:]], check=True)
