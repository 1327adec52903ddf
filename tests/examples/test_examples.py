import re
import runpy
import sys
from pathlib import Path

import pytest

from unity_gym_bridge.mock.scenes import tictactoe

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def scores(output):
    return [float(score) for score in re.findall(r"(\S+) against random", output)]


def test_the_readme_lists_every_example():
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text())
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))


@pytest.mark.parametrize("name", ["ball", "line", "tictactoe"])
def test_multi_agent_plays_other_scenes(run, name):
    pytest.importorskip("pettingzoo", "1.24")
    output = run("multi_agent", "--build", f"mock:{name}")
    assert re.search(rf"{name}\?team=0 earned \S+ and ended [1-9]", output, re.IGNORECASE)


def test_multi_agent_plays_both_teams_and_follows_its_seed(run):
    pytest.importorskip("pettingzoo", "1.24")
    output = run("multi_agent")
    assert len(re.findall(r"Tag\?team=\d_\d earned", output)) == 4
    assert len(re.findall(r"Tag\?team=\d earned", output)) == 2
    assert output == run("multi_agent", "--seed", 0) != run("multi_agent", "--seed", 1)


def test_self_play_learns_and_needs_its_observations(run, monkeypatch):
    words = ("--snapshots", 2, "--games", 1500)
    before, _, after = scores(run("self_play", *words))
    monkeypatch.setattr(tictactoe.Marker, "observe", lambda self: [0] * 9)
    _, *blind = scores(run("self_play", *words))
    assert abs(before) < 0.2
    assert after > 0.55
    assert max(blind) < 0.45


@pytest.mark.parametrize(
    ("name", "build", "message"),
    [
        ("self_play", "mock:line", "two teams"),
        ("self_play", "mock:tag", "one branch of discrete actions"),
        ("self_play", "mock:chess", "no mock scene"),
        ("multi_agent", "mock:chess", "no mock scene|pettingzoo"),
    ],
)
def test_an_unsuitable_build_is_explained(run, name, build, message):
    with pytest.raises(SystemExit, match=message):
        run(name, "--build", build)
