import multiprocessing
import socket
import subprocess
import sys
import textwrap
import threading
from uuid import UUID

import psutil
import pytest

import unity_gym_bridge as ugb
from tests.support.processes import WINDOWS, eventually, free_port, needs_fork
from unity_gym_bridge import mock
from unity_gym_bridge.side_channels import RawBytesChannel
from unity_gym_bridge.transport.find import find_executable


@pytest.fixture(autouse=True)
def no_player_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def test_no_port_is_ever_in_the_way(tmp_path):
    line, ball = (mock.write_build(name, tmp_path / name) for name in ("line", "ball"))
    for _ in range(5):
        ugb.make(line).close()
    with ugb.make_vec(line) as one, ugb.make_vec(ball) as twelve:
        assert (one.reset()[0].shape, twelve.reset()[0].shape) == ((1, 2), (12, 4))


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ugb.LaunchError, match=str(port)):
            ugb.make(mock.write_build("line", tmp_path), port=port)


def test_the_editor_is_waited_for(tmp_path, capsys):
    build, port, players = mock.write_build("line", tmp_path), free_port(), []
    said = []

    def press_play():
        assert eventually(lambda: said.append(capsys.readouterr().err) or "Play" in "".join(said))
        players.append(subprocess.Popen([build, "--mlagents-port", str(port)]))

    thread = threading.Thread(target=press_play, daemon=True)
    thread.start()
    with ugb.make(" Editor ", port=port) as env:
        env.reset()
        assert env.step(0)[1] == pytest.approx(-0.01)
    thread.join()
    assert players[0].wait(30) == 0
    assert f"without a time limit for Unity on port {port}" in "".join(said)


@pytest.mark.parametrize("protocol", ["API-14", "0.15.0", "1.0.0", "1.5.0"])
def test_every_version_works(tmp_path, protocol):
    scene = type(mock.load("line"))(protocol=protocol)
    with ugb.make(mock.write_build(scene, tmp_path)) as env:
        for _ in range(3):
            obs, done = env.reset()[0], False
            while not done:
                obs, reward, done, _, _ = env.step(scene.expert(obs[None])[0])
            assert reward == pytest.approx(0.99)


@pytest.mark.parametrize("protocol", ["2.0.0", "API-9"])
def test_an_unknown_version_is_refused(tmp_path, protocol):
    build = mock.write_build(type(mock.load("line"))(protocol=protocol), tmp_path)
    with pytest.raises(ugb.ProtocolError, match=rf"{protocol}.*1\.5\.0"):
        ugb.make(build)


def test_a_build_is_found_by_file_stem_or_folder_and_failures_are_named(tmp_path):
    build = mock.write_build("line", tmp_path / "my builds" / "v1.2")
    for path in (build, str(build.with_suffix("")), build.parent):
        with ugb.connect(path) as unity:
            assert list(unity.reset()) == ["Line?team=0"]
    with pytest.raises(ugb.LaunchError, match="Typo" + (".exe" if WINDOWS else build.suffix)):
        ugb.make(build.with_name("Typo"))
    if not WINDOWS:
        find_executable(build).chmod(0o644)
        with pytest.raises(ugb.LaunchError, match="chmod"):
            ugb.make(build)


UNKNOWN, ECHO = UUID(int=1), UUID(int=2)


class Chatty(type(mock.load("line"))):
    def update(self):
        self.add_stat("hits", 2)
        self.add_stat("hits", 3)
        self.send_message(UNKNOWN, b"?")

    def on_message(self, channel, payload):
        self.send_message(channel, payload)


def test_statistics_need_no_set_up(recwarn):
    with ugb.make(Chatty()) as env:
        env.reset()
        env.step(0)
        hits = env.pop_stats()["hits"]
        assert (hits.count, hits.total, hits.value) == (2, 5, 2.5)
        assert env.pop_stats() == {}
        for seed in range(3):
            env.reset(seed=seed)
            env.step(0)
    (warning,) = recwarn
    assert str(UNKNOWN) in str(warning.message)


@pytest.mark.filterwarnings("ignore:The game writes")
def test_messages_queued_before_opening_reach_each_new_player():
    channel = RawBytesChannel(ECHO)
    channel.send_raw_data(b"set-up")
    with ugb.make(Chatty(), side_channels=[channel]) as env:
        env.reset(seed=1)
        channel.send_raw_data(b"once")
        env.step(0)
        env.reset(seed=2)
    assert channel.get_and_clear_received_messages() == [b"set-up", b"set-up", b"once", b"set-up"]


def test_importing_needs_no_network_and_leaves_no_files(tmp_path):
    script = """
        import importlib, pkgutil, sys
        calls = []
        outward = ("socket.connect", "socket.getaddrinfo", "socket.gethostby", "socket.send")
        sys.addaudithook(lambda event, args: event.startswith(outward) and calls.append(event))
        import unity_gym_bridge as ugb
        assert not {"grpc", "torch", "ray", "pettingzoo"} & set(sys.modules)
        names = [found.name for found in pkgutil.walk_packages(ugb.__path__, "unity_gym_bridge.")]
        for name in names:
            try:
                importlib.import_module(name)
            except ImportError as error:  # an optional library is not installed
                assert not error.name.startswith("unity_gym_bridge")
        assert len(names) > 50 and not calls, calls
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path))
        subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
    assert list(tmp_path.iterdir()) == []


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_neither_step_nor_close_its_parents_player(tmp_path):
    def child():
        with env, pytest.raises(ugb.UnityError, match="forked child"):
            env.step(0)

    with ugb.make(mock.write_build("line", tmp_path)) as env:
        env.reset()
        for work in (child, env.close):
            process = multiprocessing.get_context("fork").Process(target=work)
            process.start()
            process.join()
            assert process.exitcode == 0
        assert env.step(0)[1] == pytest.approx(-0.01)
        assert env.counts.transitions == 1


@pytest.mark.parametrize("mode", [None, "human"])
def test_human_mode_turns_graphics_on(tmp_path, mode):
    with ugb.make(mock.write_build("line", tmp_path), render_mode=mode):
        words = [word for child in psutil.Process().children(True) for word in child.cmdline()]
    assert ("-nographics" in words) == (mode is None)
