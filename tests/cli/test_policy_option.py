"""`--policy [BEHAVIOR=]FILE`, as users type it."""

import json

import pytest

from unity_gym_bridge import mock
from unity_gym_bridge.cli.policy_option import Source, split_policy

BOTS = """
print("loading")
def first(obs, mask):
    print("thinking")
    return mask.argmax(1)
def last(obs, mask):
    return 8 - mask[:, ::-1].argmax(1)
def broken(obs, mask):
    raise ValueError("my own fault")
def nothing(obs, mask):
    pass
class Remembers:
    def act(self, obs, mask, slots, first):
        return last(obs, mask)
remembers = Remembers()
"""


@pytest.fixture(autouse=True)
def bots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "bots.py").write_text(BOTS, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "lr=0.1/a.onnx").touch()


def flags(policies):
    return [word for policy in policies for word in ("--policy", policy)]


@pytest.mark.parametrize(
    ("text", "behavior", "source"),
    [
        ("Team?team=0=a.onnx", "Team?team=0", ["a.onnx"]),
        (" My Team?team=1 = a b.ONNX ", "My Team?team=1", ["a b.ONNX"]),
        ("lr=0.1/a.onnx", None, ["lr=0.1/a.onnx"]),
        ("T?team=0=~/lr=0.1/a.onnx", "T?team=0", ["~/lr=0.1/a.onnx"]),
        ("runs/lr=3/absent.onnx", None, ["runs/lr=3/absent.onnx"]),
        (r"C:\runs\a.onnx", None, [r"C:\runs\a.onnx"]),
        (r"T=C:\a=b\BOT.PY:act", "T", [r"C:\a=b\BOT.PY", "act"]),
        ("12:30/bot.py : act", None, ["12:30/bot.py", "act"]),
    ],
)
def test_behavior_and_file_are_told_apart(text, behavior, source):
    assert split_policy(text) == (behavior, Source(*source))


@pytest.mark.parametrize(
    "words",
    [
        flags(["TicTacToe?team=0=bots.py:first", "tictactoe?team=1 = ~/bots.py:last"]),
        flags(["TicTacToe?team=1=bots.py:remembers", "bots.py:first"]),
        flags(["TicTacToe=bots.py:first", "TicTacToe?team=1=bots.py:last"]),
        [*flags(["bots.py:first", "TicTacToe=bots.py:last"]), "--behavior", "TicTacToe?team=0"],
    ],
)
def test_each_team_plays_its_own_policy_and_its_prints_stay_out_of_the_json(ugb, words):
    scene = mock.load("tictactoe")
    result = ugb("run", scene, "--steps", 4, "--json", *words)
    assert [action.discrete[0] for action in scene.launches[-1].actions] == [0, 8, 1, 7]
    assert json.loads(result.out)["steps"] == 4
    assert "thinking" in result.err


@pytest.mark.parametrize(
    ("policies", "code", "cause"),
    [
        (["bots.py:first", "bots.py:last"], 2, "Two policies are given for every behavior"),
        (["A=bots.py:first", "a =bots.py:last"], 2, "Two policies are given for 'a'"),
        (["bots.py"], 2, "Name the function"),
        (["A="], 2, "BEHAVIOR=FILE"),
        ([""], 2, "BEHAVIOR=FILE"),
        (["bots.py:frist"], 1, "It has: ['first', 'last',"),
        (["A=absent.py:act"], 1, "There is no file absent.py"),
        (["A=.", "B=."], 2, "Only one"),
        (["."], 1, "no .onnx file"),
    ],
)
def test_a_bad_policy_fails_before_the_launch(ugb, policies, code, cause):
    scene = mock.load("tictactoe")
    assert cause in ugb("run", scene, *flags(policies), code=code).err
    assert not scene.launches


@pytest.mark.parametrize(
    ("policies", "cause"),
    [
        (["Chess=bots.py:last"], "'Chess', but the scene has only ['TicTacToe?team=0',"),
        (["bots.py:first", "TicTacToe=bots.py:last"], "bots.py:first has nobody to play"),
        (["bots.py:broken"], 'line 9, in broken\n    raise ValueError("my own fault")'),
        (["bots.py:nothing"], "TicTacToe?team=0"),
    ],
)
def test_a_policy_that_cannot_play_names_the_cause(ugb, policies, cause):
    result = ugb("run", "mock:tictactoe", "--steps", 4, *flags(policies), code=1)
    assert cause in result.err
    assert "unity_gym_bridge" not in result.err
