import json
import warnings
from contextlib import ExitStack

import pytest
from gymnasium.vector.utils import batch_space

import unity_gym_bridge
from tests.cli.scenes import Blind, Shifts, Worker
from tests.support.extras import skipping_missing_extras
from tests.support.processes import WINDOWS
from unity_gym_bridge import SceneSpec, mock

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")


def suggestions(output):
    return [line.strip() for line in output.splitlines() if " = ugb.make" in line]


def play(line, steps=150):
    """Execute a suggested line and play the env. A warning is an error.

    Returns its behavior and number of rows (and members), or for a view of all behaviors its name.
    """
    names = {"ugb": unity_gym_bridge}
    function = line.partition("ugb.")[2].partition("(")[0]
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.simplefilter("error", unity_gym_bridge.UnityWarning)
        with skipping_missing_extras():
            exec(line, names)
        env = stack.enter_context(names[line.split()[0]])
        env.reset()
        for _ in range(steps):
            STEPS[function](env)
        assert env.counts.transitions > 0
        if function in ("make", "make_vec"):
            return env.behavior, env.num_envs if function == "make_vec" else 1
        if function == "make_groups":
            return env.behavior, env.groups, env.members
        return "rounds" if "'rounds'" in line else function


def step_single(env):
    _, _, terminated, truncated, _ = env.step(env.action_space.sample())
    if terminated or truncated:
        env.reset()


def step_parallel(env):
    env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    if not env.agents:
        env.reset()


def step_aec(env):
    _, _, terminated, truncated, _ = env.last()
    env.step(None if terminated or truncated else env.action_space(env.agent_selection).sample())
    if not env.agents:
        env.reset()


def step_pool(pool):
    asking = {name: len(step.decisions) for name, step in pool.recv().items() if step.decisions}
    pool.send(
        {name: batch_space(pool.action_space(name), n).sample() for name, n in asking.items()}
    )


STEPS = {
    "make": step_single,
    "make_vec": lambda envs: envs.step(envs.action_space.sample()),
    "make_groups": lambda envs: envs.step(envs.action_space.sample()),
    "make_parallel": step_parallel,
    "make_aec": step_aec,
    "make_pool": step_pool,
}


class Doubles(mock.Scene):
    """Two teams of two, which all decide together."""

    def start(self):
        for team in (0, 0, 1, 1):
            self.add(Worker(team=team))


class Crews(mock.Scene):
    """Two groups whose members never end together. One gains a member late."""

    def start(self):
        for group in (1, 2):
            self.add(Worker(group=group))

    def update(self):
        if self.ticks == 2:
            for group in (1, 2):
                self.add(Worker(group=group))
        if self.ticks == 3:
            self.add(Worker(group=2))
        self.add_group_reward(1, 1)


@pytest.mark.parametrize("name", sorted(set(mock.scenes.SCENES) - {"tag", "tictactoe"}))
def test_every_line_for_a_mock_scene_runs_without_a_warning(ugb, name):
    lines = suggestions(ugb("inspect", f"mock:{name}", "--seed", 0, "--steps", 150).out)
    assert [play(line, steps=60) for line in lines]


@pytest.mark.parametrize(
    ("build", "groups", "turns"),
    [
        ("mock:tictactoe", {}, True),
        ("mock:line", {}, False),
        (Doubles(), {}, False),
        (Crews(), {"Worker?team=0": (2, 3)}, False),
    ],
)
def test_groups_and_turns_are_seen(build, groups, turns):
    spec = unity_gym_bridge.inspect(build, steps=40, seed=0)
    assert (spec.groups, spec.turns) == (groups, turns)


def test_shows_agents_actions_and_sensors(ugb):
    result = ugb("inspect", "mock:grid", "--steps", 5)
    assert "Grid?team=0\n8 agents\nActions: discrete branches (5,)\n" in result.out
    assert ["camera", "(36,", "36,", "3)", "PNG", "image"] in result.rows
    assert all(line.endswith(": ok") for line in result.err.splitlines())


def test_json_is_all_that_stdout_holds(ugb, tmp_path):
    build = mock.write_build("ball", tmp_path)
    result = ugb("inspect", build, "--json", "--steps", 5)
    spec = unity_gym_bridge.inspect("mock:ball", steps=5)
    assert result.out == spec.to_json() + "\n"
    (tmp_path / "spec.json").write_text(result.out)
    assert SceneSpec.load(tmp_path / "spec.json") == spec


@pytest.mark.parametrize(("steps", "found"), [(2, False), (20, True)])
def test_more_steps_find_a_late_behavior(ugb, steps, found):
    result = ugb("inspect", Shifts(), "--json", "--steps", steps)
    assert ("Late?team=0" in json.loads(result.out)["behaviors"]) is found


def test_seconds_alone_end_the_play(ugb):
    assert "1 agent\n" in ugb("inspect", "mock:line", "--seconds", 0.01).out


@pytest.mark.parametrize(
    ("build", "line", "rows"),
    [
        ("mock:line", "env = ugb.make('mock:line')", 1),
        ("mock:ball", "envs = ugb.make_vec('mock:ball')", 12),
    ],
)
def test_a_plain_scene_gets_a_plain_line(ugb, build, line, rows):
    assert suggestions(ugb("inspect", build, "--steps", 20).out) == [line]
    assert play(line)[1] == rows


def test_lines_work_for_late_agents_and_several_behaviors(ugb):
    result = ugb("inspect", Shifts(), "--steps", 40)
    assert "3 agents, which do not always decide together" in result.out
    played = [play(line) for line in suggestions(result.out)]
    assert played == ["make_pool", "rounds", ("Late?team=0", 1)]
    assert "make_vec with behavior='Worker?team=0', agents=3 pads" in result.out


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (Doubles(), ["make_parallel", ("Worker?team=0", 2), ("Worker?team=1", 2)]),
        (
            "mock:tictactoe",
            ["make_aec", ("TicTacToe?team=0", 1), ("TicTacToe?team=1", 1)],
        ),
        ("mock:tag", ["rounds", "make_pool", ("Tag?team=0", 1, 2), ("Tag?team=1", 1, 2)]),
        (Crews(), [("Worker?team=0", 2, 3), "rounds", "make_pool"]),
    ],
)
def test_the_view_that_suits_the_teams_comes_first(ugb, build, expected):
    result = ugb("inspect", build, "--seed", 0)
    assert [play(line) for line in suggestions(result.out)] == expected


def test_the_line_repeats_the_options(ugb):
    scene = mock.load("line")
    words = ["--seed", 7, "--parameter", "reach=3", "--timeout", "inf", "--time-scale", 2]
    (line,) = suggestions(ugb("inspect", scene, "--steps", 2, *words).out)
    play(line)
    inspected, played = scene.launches
    for launch in inspected, played:
        assert (launch.seed, launch.parameters) == (7, {"reach": 3})
        assert launch.engine["time_scale"] == 2


def test_the_line_quotes_a_path_and_keeps_the_players_arguments(ugb, tmp_path):
    build = mock.write_build("line", tmp_path / "Bob's [new] game")
    log = tmp_path / ("a 'log'.txt" if WINDOWS else 'a "log".txt')
    (line,) = suggestions(ugb("inspect", build, "--steps", 2, "--", "-logFile", log).out)
    log.unlink()
    play(line, steps=2)
    assert "Mock player" in log.read_text()


@pytest.mark.parametrize(
    ("scene", "expected"),
    [
        (
            "teams",
            [
                "rounds",
                "make_pool",
                ("Late?team=0", 1),
                ("Team?team=0", 1, 2),
                ("Team?team=1", 1, 2),
            ],
        ),
        ("ondemand", ["make_pool"]),
        ("elimination", [("Elimination?team=0", 1, 4), "rounds", "make_pool"]),
        (
            "turns",
            ["make_aec", ("Turns?team=0", 1), ("Turns?team=1", 1)],
        ),
    ],
)
def test_lines_work_on_unity(ugb, real_player, scene, expected):
    result = ugb("inspect", real_player(), "--seed", 0, "--", "--scene", scene)
    assert [play(line) for line in suggestions(result.out)] == expected


def test_stages_are_reported_on_stderr(ugb):
    stages = ["find", "launch", "connect", "handshake", "first decision", "step", "close"]
    err = ugb("inspect", "mock:ball", "--json", "--steps", 2).err
    assert err.splitlines() == [f"{stage}: ok" for stage in stages]


def test_the_stage_that_failed_is_named(ugb, tmp_path):
    err = ugb("inspect", tmp_path / "absent", code=1).err
    assert err.startswith("find: failed\nError: Failed at the find stage.")


@pytest.mark.parametrize("names", [("赤", "青"), ("Bär", "Bör"), ("🔴", "🔵"), ("Red", "red")])
def test_each_behavior_gets_its_own_frame_file(ugb, tmp_path, names):
    class Pair(mock.Scene):
        def start(self):
            for name in names:
                self.add(Blind(behavior=name))

    ugb("inspect", Pair(), "--steps", 1, "--frames", tmp_path)
    assert len({path.name.casefold() for path in tmp_path.glob("*.png")}) == 2
