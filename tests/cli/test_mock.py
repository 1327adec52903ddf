import sys

import pytest

from unity_gym_bridge import PlayerExitedError, inspect, mock
from unity_gym_bridge.transport.find import find_executable

SOURCE = """
from unity_gym_bridge import mock

class Mine(mock.scenes.SCENES["line"]):
    def __init__(self):
        self.new_ids = True
"""


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_game.py").write_text(SOURCE)
    yield
    sys.modules.pop("my_game", None)


def test_it_lists_the_scenes(ugb):
    assert set(mock.scenes.SCENES) <= {row[0] for row in ugb("mock").rows if row}


@pytest.mark.parametrize("scene", ["my_game:Mine", "my_game.py:Mine"])
def test_a_users_class_becomes_a_build(ugb, scene):
    build = ugb("mock", scene, "out", "--protocol", "0.15.0").out.strip()
    assert inspect(build, steps=3) == inspect(mock.load("line", protocol="0.15.0"), steps=3)


def test_a_spec_file_becomes_a_build(ugb):
    spec = inspect("mock:tag", steps=50, seed=0)
    spec.save("spec.json")
    ugb("mock", "spec.json", "out")
    assert inspect("out", steps=30) == spec


def test_a_real_build_that_replaced_a_mock_is_not_overwritten(ugb):
    executable = find_executable(mock.write_build("line", "out"))
    executable.write_bytes(b"\x7fELF a real player")
    assert "not a mock build" in ugb("mock", "line", "out", code=1).err
    assert executable.read_bytes() == b"\x7fELF a real player"


def test_it_names_another_build_in_the_folder(ugb):
    first = mock.write_build("line", "out")
    assert not ugb("mock", "line", "out").err
    assert f"also holds {first.name}" in ugb("mock", "ball", "out").err


def test_flags_reach_the_build(ugb):
    ugb("mock", "mock:Line", "out", "--crash-at-step", 2, "--crash-exit-code", 7)
    with pytest.raises(PlayerExitedError, match="crashing at step 2") as error:
        inspect("out")
    assert error.value.exit_code == 7


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["ball"], 2, "a scene and a folder"),
        (["--shuffle"], 2, "a scene and a folder"),
        (["bal", "out"], 1, "one of ball, grid"),
        (["absent.json", "out"], 1, "no scene spec absent.json"),
        (["my_game.py", "out"], 1, "my_game.py:Class"),
        (["my_game.py:Yours", "out"], 1, "['Mine']"),
        (["absent.py:Mine", "out"], 1, "no file absent.py"),
        (["absent:Mine", "out"], 1, "Cannot import absent"),
        (["ball", "my_game.py"], 1, "is a file. Give a folder"),
        (["ball", "out", "--crash-exit-code", 256], 1, "255 at most"),
    ],
)
def test_a_mistake_is_named(ugb, words, code, message):
    assert message in ugb("mock", *words, code=code).err
