from pathlib import Path

import pytest

import unity_gym_bridge as ugb
from unity_gym_bridge.transport.command import PlayerCommand

GAME, LOG = Path("Game.x86_64"), Path("ours.log")


def command(**options):
    defaults = {"args": [], "launcher": [], "graphics": True, "port_flags": [], "log_dir": None}
    return PlayerCommand(GAME, **defaults | options)


def test_the_launcher_goes_first_and_the_users_arguments_last():
    argv = command(
        args=["--level", "3"],
        launcher=["xvfb-run", "-a"],
        graphics=False,
        port_flags=["--a", "--b"],
    ).argv(LOG)
    assert argv[:5] == ["xvfb-run", "-a", "Game.x86_64", "-nographics", "-batchmode"]
    assert argv[5:] == ["--a", None, "--b", None, "-logFile", "ours.log", "--level", "3"]


@pytest.mark.parametrize(
    ("args", "log_file"),
    [
        (["-logFile", "my.log"], Path("my.log").absolute()),
        (["-LOGFILE", "my.log"], Path("my.log").absolute()),
        (["-logfile", "-"], None),
        (["-logFile"], None),
    ],
)
def test_the_users_log_flag_is_respected(args, log_file):
    assert command(args=args).argv(LOG) == ["Game.x86_64", *args]
    assert command(args=args).log_file(LOG) == log_file


def test_a_second_port_flag_is_refused_until_it_is_left_to_the_game():
    with pytest.raises(ValueError, match=r"port_flags=\['--mlagents-port'\]"):
        command(args=["--port", "7"], port_flags=["--mlagents-port", "--port"])
    assert command(args=["--port", "7"], port_flags=["--mlagents-port"]).args == ["--port", "7"]


@pytest.mark.parametrize("option", ["args", "launcher", "port_flags"])
def test_one_string_is_not_split_into_letters(option):
    with pytest.raises(TypeError, match=f"{option} must be a list"):
        ugb.make("mock:line", **{option: "xvfb-run -a"})


def test_a_port_out_of_range_is_refused():
    with pytest.raises(ValueError, match="at most 65535; got 70000"):
        ugb.make("mock:line", port=70_000)
