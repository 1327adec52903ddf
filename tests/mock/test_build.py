import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import unity_gym_bridge as ugb
from tests.mock.counting import Cast, Counter
from tests.mock.trainer import RESET, Trainer, answer, greeting
from tests.support.processes import WINDOWS, eventually, write_program
from unity_gym_bridge import mock
from unity_gym_bridge.mock.build import BUILD_FORMAT
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire
from unity_gym_bridge.transport.find import find_executable
from unity_gym_bridge.transport.grpc_transport import GrpcTransport

CLOSE = wire.UnityMessage(header=wire.Header(status=400))
GAVE_UP = "Will perform inference instead"
FIXTURES = Path(__file__).parents[1] / "fixtures"


class Faulty(Cast):
    def update(self):
        raise LookupError("a bug in the game")


@contextmanager
def running(build, *args, **options):
    command = [find_executable(build), *map(str, args)]
    with psutil.Popen(command, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for one in [*process.children(recursive=True), process]:
                    one.kill()


@contextmanager
def connected(build, log, flag="--mlagents-port"):
    """Yield the process, and a link to it that has had the first answer and the second call."""
    with (
        closing(GrpcTransport(None)) as link,
        running(build, flag, eventually(lambda: link.port), "-logFile", log, cwd="/") as process,
    ):
        assert link.receive(30)
        exchange(link, greeting(seed=3))
        yield process, link


def exchange(link, message):
    link.send(message.SerializeToString())
    return wire.UnityMessage.FromString(link.receive(30))


def test_a_build_sends_what_the_scene_sends_in_process_and_quits_when_told(tmp_path):
    name = "it's $HOME; `a` é &" + ("" if WINDOWS else ' "b" *')
    build = mock.write_build("Grid", tmp_path / name)
    trainer = Trainer(mock.load("grid"), seed=3)
    with connected(build, tmp_path / "log") as (process, link):
        assert exchange(link, answer(command=RESET)) == trainer.message
        for step in range(30):
            moves = answer({"Grid?team=0": [{"discrete_actions": [step % 5]}] * 8})
            assert exchange(link, moves) == trainer.exchange(moves).message
        link.send(CLOSE.SerializeToString())
        assert process.wait(30) == 0


@pytest.mark.parametrize("ending", ["lost trainer", "answer over 4 MiB"])
def test_it_quits_on_a_failed_call(tmp_path, ending):
    build = mock.write_build(mock.load("line", protocol="API-14"), tmp_path)
    with connected(build, tmp_path / "log", "--port") as (process, link):
        exchange(link, answer(command=RESET))
        if ending == "lost trainer":
            link.close()
        else:
            link.send(answer(side_channel=bytes(2**22)).SerializeToString())
        assert process.wait(30) == 0


def test_closing_before_the_first_reset_leaves_it_running(tmp_path):
    log = tmp_path / "log"
    with connected(mock.write_build("line", tmp_path), log) as (process, link):
        link.send(CLOSE.SerializeToString())
        assert eventually(lambda: GAVE_UP in log.read_text())
        assert process.poll() is None


@pytest.mark.parametrize(
    ("flag", "reason"), [("--port", "without --mlagents-port"), ("--mlagents-port", "on port")]
)
def test_without_a_trainer_it_says_so_and_plays_on(tmp_path, flag, reason):
    log = tmp_path / "logs" / "Player.log"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        args = flag, deaf.getsockname()[1], "-LOGFILE", log, "-nographics"
        with running(mock.write_build("line", tmp_path), *args) as process:
            assert eventually(lambda: log.exists() and GAVE_UP in log.read_text(), 30)
            assert reason in log.read_text()
            assert process.poll() is None


def test_a_scene_from_a_test_file_logs_its_exception(tmp_path):
    build, log = mock.write_build(Faulty(cast=[Counter()]), tmp_path), tmp_path / "log"
    with connected(build, log) as (process, link):
        exchange(link, answer(command=RESET))
        link.send(answer().SerializeToString())
        assert process.wait(30) == 1
    assert "LookupError: a bug in the game" in log.read_text()


def test_a_scene_from_a_main_script_and_no_grpc_in_the_writer(tmp_path):
    script = """
import sys
import unity_gym_bridge as ugb

class Seer(ugb.mock.Agent):
    spec = ugb.BehaviorSpec([ugb.SensorSpec("answer", (1,))], ugb.ActionSpec(1))
    def observe(self):
        return 42

class Mine(ugb.mock.Scene):
    def start(self):
        self.add(Seer())

ugb.mock.write_build(Mine(), sys.argv[1])
assert "grpc" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "written"], check=True)
    with ugb.connect((tmp_path / "written").rename(tmp_path / "moved")) as unity:
        assert unity.reset()["Seer?team=0"].obs[0].tolist() == [[42]]


@pytest.mark.parametrize(
    ("platform", "name", "data"),
    [
        ("linux", "Line.x86_64", "Line_Data"),
        ("darwin", "Line.app", "Line.app/Contents/Resources/Data"),
        ("win32", "Line.cmd", "Line_Data"),
    ],
)
def test_each_platforms_layout_can_be_rewritten(tmp_path, monkeypatch, platform, name, data):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert [mock.write_build("line", tmp_path) for _ in range(2)] == [tmp_path / name] * 2
    assert (tmp_path / data).is_dir()
    assert find_executable(tmp_path / name, platform=platform).stem == "Line"


def test_a_real_build_is_not_overwritten(tmp_path):
    real = tmp_path / mock.write_build("line", tmp_path / "mock").name
    real.write_text("a real player")
    with pytest.raises(FileExistsError, match="not a mock build"):
        mock.write_build("line", tmp_path)
    assert real.read_text() == "a real player"


def released_build(name, folder):
    """Unpack a build of format 1, and put this machine's paths in place of its placeholders."""
    shutil.unpack_archive(FIXTURES / "mock-builds-v1.zip", folder)
    build, entry_point = folder / f"{name}.x86_64", folder / f"{name}_Data" / "player.py"
    if WINDOWS:  # These builds are from Linux, and only their shell script depends on that.
        run = f"import runpy; runpy.run_path({str(entry_point)!r}, run_name='__main__')"
        build = write_program(build, run)
    else:
        build.write_text(build.read_text().replace("/PYTHON", shlex.quote(sys.executable)))
        build.chmod(0o755)
    search_path = [str(Path(entry).absolute()) for entry in sys.path]
    entry_point.write_text(entry_point.read_text().replace("['/SEARCH_PATH']", ascii(search_path)))
    return build


@pytest.mark.parametrize(
    "name", ["Ball", "Cliffwalk", "Cue", "Goals", "Grid", "Line", "Maze", "Tag", "TicTacToe"]
)
def test_a_released_build_of_a_built_in_scene_still_runs(tmp_path, name):
    found = ugb.inspect(released_build(name, tmp_path), steps=5, seed=0)
    assert found == ugb.inspect(mock.load(name, protocol="1.4.0"), steps=5, seed=0)


# Custom is a subclass of Line from a script. It has no methods, as bytecode suits only one Python.
@pytest.mark.parametrize(("name", "like"), [("Lookalike", "tag"), ("Custom", "line")])
def test_a_released_build_of_a_users_scene_still_runs(tmp_path, name, like):
    found = ugb.inspect(released_build(name, tmp_path), steps=20)
    assert found.communication_version == "1.4.0"
    assert found.behaviors == ugb.inspect(mock.load(like, protocol="1.4.0"), steps=20).behaviors


def test_a_build_of_a_newer_format_is_refused_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr("unity_gym_bridge.mock.build.BUILD_FORMAT", BUILD_FORMAT + 1)
    advice = f"has format {BUILD_FORMAT + 1}, .* up to {BUILD_FORMAT}. Upgrade unity-gym-bridge"
    with pytest.raises(ugb.UnityError, match=advice):
        ugb.inspect(mock.write_build("line", tmp_path), log_dir=tmp_path)
