import json
import os
import random
import select
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from tests.support.processes import (
    KILLED,
    WINDOWS,
    empties,
    eventually,
    interrupt,
    is_running,
    program_of,
    wrapper,
)
from unity_gym_bridge.core.errors import LaunchError, PlayerExitedError
from unity_gym_bridge.transport.base import wait_for_any
from unity_gym_bridge.transport.find import find_executable

GOODBYE = bytes.fromhex("0a03089003")
PATIENCE = 30
FOR_EVER = 1000  # A grace that would fail the test by its timeout, were it waited out.

pytestmark = pytest.mark.usefixtures("server")


def hello(transport):
    return json.loads(transport.receive(PATIENCE))


def ask(transport, answer):
    transport.send(answer)
    return transport.receive(PATIENCE)


def listen(address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, 0), family=family, reuse_port=not WINDOWS)
    except OSError:
        pytest.skip(f"this machine has no {address}")


@pytest.fixture
def editor(start, build):
    """A transport with no command, and a connected player that the test started itself."""
    transport = start(executable=None)
    assert transport.receive(0) is None
    argv = [build, "--mlagents-port", str(eventually(lambda: transport.port))]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as player:
        try:
            assert program_of(hello(transport)["pid"]).pid == player.pid
            yield transport, player
        finally:
            player.kill()


def test_messages_of_any_size_pass_both_ways(start):
    transport = start()
    hello(transport)
    for size in [0, 1, 16 * 65_536 * 4 + 1000, 20_000_000, 2]:
        message = random.Random(size).randbytes(size)
        assert ask(transport, message) == message


def test_a_folder_with_spaces_launches_with_the_bound_port(start, build):
    platform = "linux" if sys.platform == "darwin" else sys.platform  # The build is no bundle.
    transport = start("two words", executable=find_executable(build.parent, platform=platform))
    player, port = hello(transport), str(transport.port)
    assert program_of(player["pid"]).pid == transport.pid
    assert player["argv"][3:7] == ["--mlagents-port", port, "--port", port]
    assert player["argv"][-1] == "two words"


def test_a_port_is_free_as_soon_as_close_returns(start):
    port = None
    for grace in [0, FOR_EVER, 0]:
        transport = start(port=port)
        hello(transport)
        assert port in (None, transport.port)
        port = transport.port
        transport.close(grace)
        socket.create_server(("127.0.0.1", port)).close()


def test_two_at_once_each_have_their_own_player(start, tmp_path):
    logs = tmp_path / "new" / "logs"
    first, second = start(log_dir=logs), start(log_dir=logs)
    assert [program_of(hello(one)["pid"]).pid for one in (first, second)] == [first.pid, second.pid]
    second.send(b"two")
    wait_for_any([first, second], PATIENCE)
    assert [first.receive(0), second.receive(0)] == [None, b"two"]
    with pytest.raises(LaunchError, match=f"Port {first.port} is already in use"):
        start(port=first.port).receive(PATIENCE)
    assert ask(first, b"one") == b"one"
    first.close(FOR_EVER)
    second.close(FOR_EVER)
    assert [file.read_text() for file in logs.iterdir()] == ["Quit cleanly\n"] * 2


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_busy_on_either_address_is_refused(start, temporary_root, address):
    with listen(address) as other:
        port = other.getsockname()[1]
        transport = start(port=port)
        for _ in range(2):
            with pytest.raises(LaunchError, match=f"Port {port} is already in use on {address}"):
                transport.receive(PATIENCE)
    transport.close()
    assert transport.pid is None
    assert empties(temporary_root)


@pytest.mark.parametrize(
    ("host", "dialed", "addresses"),
    [(None, "[::1]", {"127.0.0.1", "::1"}), ("127.0.0.1", "127.0.0.1", {"127.0.0.1"})],
)
def test_it_listens_on_loopback_only(start, host, dialed, addresses):
    listen("::1").close()
    transport = start("--address", dialed, host=host)
    server = program_of(hello(transport)["pid"]).parent()
    if WINDOWS:  # Wine does not say whose a socket is.
        everyones = psutil.net_connections("tcp")
        sockets = [s for s in everyones if s.pid == server.pid or s.laddr.port == transport.port]
    else:
        sockets = (getattr(server, "net_connections", None) or server.connections)()
    listening = [s.laddr for s in sockets if s.status == psutil.CONN_LISTEN]
    assert {s.ip.removeprefix("::ffff:") for s in listening} == addresses
    assert {s.port for s in listening} == {transport.port}


def test_the_player_ignores_proxies_and_we_keep_them(start, monkeypatch):
    with listen("127.0.0.1") as proxy:
        for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "grpc_proxy"]:
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        before = dict(os.environ)
        proxies = {name.lower() for name in hello(start())["proxies"]}
        assert "no_proxy" in proxies
        assert not proxies & {"http_proxy", "https_proxy", "grpc_proxy"}
        assert dict(os.environ) == before
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_crash_gives_the_code_and_the_logs_and_keeps_them(start, temporary_root):
    transport = start()
    hello(transport)
    child = int(ask(transport, b"spawn"))
    transport.send(b"crash 3")
    with pytest.raises(PlayerExitedError, match="exited with code 3") as caught:
        transport.receive(PATIENCE)
    assert caught.value.exit_code == 3
    assert "NullReferenceException in Update" in str(caught.value)
    assert "Aborting" in str(caught.value)
    assert eventually(lambda: not is_running(child))
    transport.send(b"harmless")
    transport.close()
    files = list(temporary_root.glob("*/*"))
    assert [str(file) in str(caught.value) for file in files] == [True, True]


def test_a_player_killed_while_it_waits_is_reported_with_the_users_log(start, tmp_path):
    (tmp_path / "my.log").write_bytes(b"early\r\n" * 10_000 + b"caf\xe9\r\nlast line\r\n")
    transport = start("-logfile", str(tmp_path / "my.log"))
    psutil.Process(hello(transport)["pid"]).kill()
    select.select([transport.waitable], [], [], PATIENCE)
    ending = f"code {KILLED:d}" if WINDOWS else "SIGKILL"
    with pytest.raises(PlayerExitedError, match=rf"(?s){ending}.*my\.log.*last line") as caught:
        transport.receive(0)
    assert caught.value.exit_code == KILLED
    assert len(str(caught.value).splitlines()) < 30


def test_a_launch_that_fails_names_the_program(start, build):
    with pytest.raises(LaunchError, match=r"Could not start no-such-launcher: .*[Ff]ile"):
        start(launcher=["no-such-launcher"]).receive(PATIENCE)
    build.write_bytes(b"MZ\x90\x00")
    with pytest.raises(LaunchError, match=rf"{build.name}.*built for this system"):
        start().receive(PATIENCE)


def test_bad_options_fail_at_once(start, build):
    with pytest.raises(ValueError, match="70000"):
        start(port=70_000)
    with pytest.raises(LaunchError, match="log_dir="):
        start(log_dir=build)


def test_a_clean_close_leaves_no_process_and_no_file(start, temporary_root, tmp_path):
    transport = start("--quit-seconds", "0.3")
    host = program_of(hello(transport)["pid"]).ppid()
    (output,) = temporary_root.glob("*/*.out")
    (kept := tmp_path / "kept.out").hardlink_to(output)
    transport.send(GOODBYE)
    transport.close(FOR_EVER)
    assert kept.read_text() == "Quit cleanly\n"
    assert not psutil.pid_exists(transport.pid)
    assert not psutil.pid_exists(host)
    assert empties(temporary_root)
    transport.close()
    with pytest.raises(PlayerExitedError, match="closed"):
        transport.receive(0)


@pytest.mark.parametrize("order", [b"sleep 0.2", bytes(5_000_000)], ids=["busy", "unread"])
def test_closing_in_mid_step_still_says_goodbye(start, tmp_path, order):
    transport = start(log_dir=tmp_path / "logs")
    hello(transport)
    transport.send(order)
    transport.close(FOR_EVER)
    assert "Quit cleanly" in transport.describe()


@pytest.mark.parametrize("launcher", [[], wrapper()], ids=["alone", "wrapped"])
def test_a_player_that_ignores_the_goodbye_is_killed_with_its_children(start, launcher):
    transport = start("--stubborn", launcher=launcher)
    pids = [hello(transport)["pid"], int(ask(transport, b"spawn"))]
    pids.append(int(ask(transport, b"spawn detached")))
    transport.send(GOODBYE)
    transport.close(0.2)
    assert not any(map(is_running, pids))
    assert not psutil.pid_exists(transport.pid)


def test_a_frozen_player_blocks_neither_send_nor_close(start):
    transport = start()
    pid = hello(transport)["pid"]
    psutil.Process(pid).suspend()
    transport.send(bytes(30_000_000))
    assert transport.receive(0.1) is None
    transport.close()
    assert not psutil.pid_exists(pid)


def test_closing_before_the_player_has_started(start, temporary_root, monkeypatch):
    monkeypatch.setattr("unity_gym_bridge.transport.host_process._EXIT_SECONDS", PATIENCE)
    before = set(psutil.Process().children())
    transport = start()
    transport.close()
    assert not psutil.pid_exists(transport.pid)
    assert set(psutil.Process().children()) <= before
    assert empties(temporary_root)


def test_the_players_own_goodbye_is_delivered_and_answered(start):
    transport = start()
    hello(transport)
    assert ask(transport, b"leave") == GOODBYE
    with pytest.raises(PlayerExitedError, match=r"(?s)code 0.*Quit cleanly"):
        transport.receive(PATIENCE)


def test_ctrl_c_while_waiting_leaves_the_link_usable(start):
    transport = start()
    pid = hello(transport)["pid"]
    assert WINDOWS or os.getpgid(pid) != os.getpgrp()  # Or the terminal's Ctrl-C would reach it.
    psutil.Process(pid).suspend()
    transport.send(b"slow")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.5, interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            transport.receive(None)
    finally:
        signal.signal(signal.SIGINT, previous)
    psutil.Process(pid).resume()
    assert transport.receive(PATIENCE) == b"slow"
    assert ask(transport, b"next") == b"next"


@pytest.mark.parametrize("grace", [0, FOR_EVER])
def test_an_editor_gets_its_last_answer(editor, grace):
    transport, player = editor
    assert transport.pid is None
    assert f"port {transport.port}" in transport.describe()
    transport.send(GOODBYE)
    transport.close(grace)
    assert player.stdout.read() == "Quit cleanly\n"


def test_an_editor_that_stops_first_is_answered(editor):
    transport, player = editor
    assert ask(transport, b"leave") == GOODBYE
    assert player.stdout.read() == "Quit cleanly\n"
    with pytest.raises(PlayerExitedError, match="hung up") as caught:
        transport.receive(PATIENCE)
    assert caught.value.exit_code is None


@pytest.mark.parametrize("waiting", [True, False])
def test_an_editor_that_dies_is_noticed(editor, waiting):
    transport, player = editor
    if not waiting:
        transport.send(b"sleep 60")
        assert transport.receive(0.2) is None
    player.kill()
    with pytest.raises(PlayerExitedError, match="hung up"):
        transport.receive(PATIENCE)


def test_an_editor_that_is_paused_is_not_taken_for_dead(editor):
    transport, _ = editor
    assert ask(transport, b"sleep 0.8") == b"sleep 0.8"


class TestWithUnitysOwnClient:
    # Seed 1, communication version 1.5.0 and the base capability; then RESET, and an empty STEP.
    INITIALIZE = bytes.fromhex("0a0308c801 1a0f 120d 0801 1205312e352e30 22020801")
    RESET = bytes.fromhex("0a0308c801 1a040a022001")
    STEP = bytes.fromhex("0a0308c801 1a020a00")

    def play(self, transport):
        assert b"AcademySingleton" in transport.receive(PATIENCE)
        assert ask(transport, self.INITIALIZE) == bytes.fromhex("0a0308c801")
        assert b"?team=0" in ask(transport, self.RESET)
        return [ask(transport, self.STEP) for _ in range(3)]

    def test_it_plays_and_quits_when_asked(self, start, real_player, temporary_root):
        transport = start("--scene", "single", executable=real_player())
        assert all(b"?team=0" in message for message in self.play(transport))
        transport.send(GOODBYE)
        with pytest.raises(PlayerExitedError, match="exited with code 0"):
            transport.receive(PATIENCE)

    def test_its_big_messages_arrive(self, start, real_player):
        transport = start("--scene", "big", executable=real_player())
        assert min(map(len, self.play(transport))) > 80_000
        transport.close(FOR_EVER)
        assert not psutil.pid_exists(transport.pid)

    def test_as_an_editor_it_leaves_when_we_close(self, start, real_player):
        transport = start(executable=None)
        port = str(eventually(lambda: transport.port))
        flags = ["-batchmode", "-nographics", "--scene", "single", "--mlagents-port", port]
        with subprocess.Popen([real_player(), *flags]) as player:
            try:
                self.play(transport)
                transport.send(GOODBYE)
                transport.close(FOR_EVER)
                assert player.wait(PATIENCE) == 0
            finally:
                player.kill()
