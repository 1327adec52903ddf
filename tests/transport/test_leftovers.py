"""Nothing outlives a killed host or owner, wherever a launcher has put the player."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import WINDOWS, eventually, is_running
from unity_gym_bridge.core.errors import PlayerExitedError
from unity_gym_bridge.transport import leftovers

DETACH = "import subprocess, sys; player = subprocess.Popen(sys.argv[1:], start_new_session=True)"
LAUNCHERS = {
    "waits": [sys.executable, "-S", "-c", f"{DETACH}; player.wait()"],
    "exits": [sys.executable, "-S", "-c", DETACH],
}
OWNER = """
import json, pathlib, sys
from unity_gym_bridge.transport.grpc_transport import GrpcTransport
from unity_gym_bridge.transport.command import PlayerCommand
transport = GrpcTransport(PlayerCommand(
    pathlib.Path(sys.argv[1]), args=[], launcher=sys.argv[2:], graphics=False,
    port_flags=["--mlagents-port"], log_dir=None,
))
print(json.loads(transport.receive(30))["pid"], flush=True)
input()
"""


@pytest.mark.parametrize(
    ("launcher", "victims"),
    [("exits", "owner"), ("exits", "host"), ("waits", "host"), ("exits", "host owner")],
)
def test_a_frozen_detached_player_goes_too(build, temporary_root, launcher, victims):
    argv = [sys.executable, "-c", OWNER, build, *LAUNCHERS[launcher]]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        try:
            player = psutil.Process(int(script.stdout.readline()))
            owner = psutil.Process(script.pid)
            (host,) = owner.children()
            family = [player, *owner.children(recursive=True)]
            player.suspend()
            assert any(temporary_root.glob("ugb-*"))
            for victim in victims.split():
                {"owner": owner, "host": host}[victim].kill()
            assert eventually(lambda: not any(is_running(one.pid) for one in family))
            # On Windows the system ends the player, so nothing of ours is left to remove its logs.
            logs_stay = victims == "host" or (WINDOWS and "host" in victims)
            assert any(temporary_root.glob("ugb-*")) == logs_stay
        finally:
            script.kill()


def test_a_player_runs_on_after_its_launcher_and_its_end_is_noticed(start):
    transport, bystander = start(launcher=LAUNCHERS["exits"]), start()
    assert json.loads(transport.receive(30))["pid"] != transport.pid
    transport.send(b"spawn detached")
    child = int(transport.receive(30))
    transport.send(b"crash 3")
    with pytest.raises(PlayerExitedError, match="NullReferenceException"):
        transport.receive(30)
    assert not is_running(child)
    assert is_running(json.loads(bystander.receive(30))["pid"])


def test_a_search_that_outlasts_the_deadline_still_kills_what_it_found(monkeypatch):
    monkeypatch.setattr(leftovers, "_KILL_SECONDS", 0.0)
    launch = leftovers.Leftovers()
    argv = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, env={**os.environ, **launch.mark}) as child:
        assert eventually(launch.exist)
        launch.end()
        assert eventually(lambda: child.poll() is not None)
