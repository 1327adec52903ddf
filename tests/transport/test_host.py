"""The host process: what it imports, and that it and the player end with their owner."""

import json
import subprocess
import sys
import threading

import psutil
import pytest

from tests.support.processes import empties, eventually, is_running, needs_fork, program_of
from unity_gym_bridge.core.errors import LaunchError, PlayerExitedError

PATIENCE = 30
OWNER = """
import os, sys, time
from unity_gym_bridge.transport.grpc_transport import GrpcTransport
from unity_gym_bridge.transport.command import PlayerCommand
transport = GrpcTransport(PlayerCommand(
    __import__("pathlib").Path(sys.argv[1]), args=["--stubborn"], launcher=[], graphics=False,
    port_flags=["--mlagents-port"], log_dir=None,
))
assert transport.receive(30)
"""


@pytest.fixture
def owner(build, temporary_root):
    """Runs a script that has a player open. Gives it, and the player's and the host's ids."""
    scripts = []

    def owner(then):
        code = f"{OWNER}print(transport.pid, flush=True)\ninput()\n{then}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        scripts.append(script := subprocess.Popen([sys.executable, "-c", code, build], **pipes))
        player = psutil.Process(int(script.stdout.readline()))
        pids = [player.pid, player.ppid()]
        print(file=script.stdin, flush=True)
        return script, pids

    yield owner
    for script in scripts:
        with script:
            script.kill()


@pytest.mark.parametrize("then", ["pass", "del transport; os._exit(0)"])
def test_a_script_that_never_closes_leaves_nothing_and_never_imports_grpc(
    owner, temporary_root, then
):
    script, pids = owner(f"assert 'grpc' not in sys.modules\n{then}")
    assert script.wait(PATIENCE) == 0
    assert not any(map(psutil.pid_exists, pids))
    assert empties(temporary_root)


@needs_fork
def test_a_killed_owner_takes_a_frozen_player_along_though_its_fork_lives(owner):
    script, pids = owner("if not os.fork(): print(flush=True)\nsys.stdin.read(); os._exit(0)")
    script.stdout.readline()
    psutil.Process(pids[0]).suspend()
    script.kill()
    assert eventually(lambda: not any(map(is_running, pids)))


@needs_fork
def test_a_fork_that_closes_or_exits_leaves_the_player_to_its_parent(owner):
    script, _ = owner(
        "if not os.fork(): transport.close(); sys.exit()\n"
        "assert os.wait()[1] == 0\n"
        "transport.send(b'still here')\n"
        "assert transport.receive(30) == b'still here'\n"
        "assert 'Its output' in transport.describe()"
    )
    assert script.wait(PATIENCE) == 0


def test_the_player_outlives_the_thread_that_opened_it(start):
    opened = []
    thread = threading.Thread(target=lambda: opened.append((t := start(), t.receive(PATIENCE))))
    thread.start()
    thread.join()
    transport, _ = opened[0]
    transport.send(b"sleep 0.5")
    assert transport.receive(PATIENCE) == b"sleep 0.5"


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_dead_host_is_reported_and_leaves_no_player(start, how):
    transport = start()
    player = psutil.Process(json.loads(transport.receive(PATIENCE))["pid"])
    player.suspend()  # Or the failed call would end it without our help.
    getattr(program_of(player.pid).parent(), how)()
    with pytest.raises(PlayerExitedError, match="hosts gRPC ended"):
        transport.receive(PATIENCE)
    assert eventually(lambda: not is_running(player.pid))


def test_the_host_takes_grpc_from_the_owners_path_and_imports_little(start, tmp_path, monkeypatch):
    (tmp_path / "grpc.py").write_text(
        "import random, sys, importlib.util\n"
        "heavy = {'numpy', 'gymnasium', 'psutil', 'unity_gym_bridge'} & set(sys.modules)\n"
        "raise ImportError(f'ours {heavy} {importlib.util.find_spec(\"host_process\")}')"
    )
    (tmp_path / "random.py").write_text("raise ImportError('shadowed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LaunchError, match=r"ImportError: ours set\(\) None"):
        start().receive(PATIENCE)
