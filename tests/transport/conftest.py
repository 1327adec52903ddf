import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.processes import write_program
from unity_gym_bridge.transport import host
from unity_gym_bridge.transport.command import PlayerCommand
from unity_gym_bridge.transport.grpc_transport import GrpcTransport


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """Where temporary folders go, so that a test can see what was left."""
    root = tmp_path / "temporary"
    root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    monkeypatch.setenv("TMPDIR", str(root))
    return root


@pytest.fixture
def build(tmp_path):
    """A launchable build that runs scripted_player.py."""
    executable = tmp_path / "my builds" / "v1.2" / "Game.x86_64"
    (executable.parent / "Game_Data").mkdir(parents=True)
    script = Path(__file__).with_name("scripted_player.py")
    return write_program(executable, script.read_text())


@pytest.fixture
def start(build, temporary_root):
    """Opens transports, to the scripted player by default, and closes them after the test."""
    opened = []

    def start(*args, executable=build, launcher=(), log_dir=None, **options):
        command = executable and PlayerCommand(
            executable,
            args=tuple(map(str, args)),
            launcher=tuple(map(str, launcher)),
            graphics=False,
            port_flags=("--mlagents-port", "--port"),
            log_dir=log_dir,
        )
        opened.append(GrpcTransport(command, **options))
        return opened[-1]

    yield start
    for transport in opened:
        transport.close()


@pytest.fixture(params=["direct", "public"])
def server(request, tmp_path, monkeypatch):
    """Runs a test on both servers. For the public one, grpcio's private API seems to have moved."""
    if request.param == "public":
        folder = shutil.copytree(Path(host.__file__).parent, tmp_path / "transport")
        direct = folder / "direct_server.py"
        direct.write_text(direct.read_text().replace(".add_http2_port(", ".renamed("))
        monkeypatch.setattr(host, "__file__", str(folder / "host.py"))
    return request.param
