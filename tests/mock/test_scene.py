"""Writing a scene: reuse, what tests can read, and the errors for mistakes."""

import doctest
import pickle

import pytest

from tests.mock.counting import CLOCK, NAME, Counter, cast
from tests.mock.trainer import RESET, Trainer
from unity_gym_bridge import mock
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import launch


def test_the_documented_example_runs():
    names = {"Agent": mock.Agent, "Scene": mock.Scene}
    for example in doctest.DocTestParser().get_examples(mock.Scene.__doc__):
        exec(example.source, names)
    trainer = Trainer(names["Corridor"]())
    assert len(trainer.output.agent_infos["Walker?team=0"].value) == 4


def test_launches_are_independent_and_follow_the_seed():
    scene = mock.load("ball")
    first, other = Trainer(scene, seed=1), Trainer(scene, seed=-2)
    expected = [first.step().message for _ in range(30)]
    assert other.step().message != expected[0]
    for again in scene, pickle.loads(pickle.dumps(scene)):
        trainer = Trainer(again, seed=1)
        assert [trainer.step().message for _ in range(30)] == expected
    assert [record.seed for record in scene.launches] == [1, -2, 1]


def test_what_a_player_received_is_kept_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(launch, "HISTORY_LENGTH", 2)
    scene = cast()
    trainer = Trainer(scene)
    for value in range(3):
        trainer.step({NAME: [{"continuous_actions": [value]}]})
    trainer.step(command=RESET)
    record = scene.launches[-1]
    assert list(record.actions) == [(NAME, 0, (1,), ()), (NAME, 0, (2,), ())]
    assert (record.steps, record.resets, record.closed) == (3, 2, False)
    for _ in range(70):
        Trainer(scene)
    assert len(scene.launches) == 64


def agent(sensors=(CLOCK,), branches=(), **members):
    spec = BehaviorSpec(sensors, ActionSpec(0, branches))
    return type("Mine", (Counter,), {"spec": spec, **members})()


def returning(value):
    return lambda self: value


def revive(scene):
    (only,) = scene.agents
    only.destroy()
    only.enable()


CAMERA = SensorSpec("camera", (1, 1, 1), compressed=True)
HYBRID = BehaviorSpec([CLOCK], ActionSpec(1, (2,)))
MISTAKES = {
    "has no setting 'max_steps'.*max_step,": lambda: Counter(max_steps=3),
    "has no setting 'start'": lambda: cast(start=3),
    r"Pass an instance, Scene\(\)": lambda: mock.Scene,
    r"Pass an instance, Counter\(\)": lambda: cast(Counter),
    "Expected a mock.Agent": lambda: cast("agent"),
    r"needs a start\(\) method": mock.Scene,
    "needs a spec": lambda: cast(mock.Agent()),
    "not running": lambda: cast().rng,
    "not in a running scene": lambda: Counter().add_reward(1),
    "added before": lambda: cast(*[Counter()] * 2),
    "must share one spec": lambda: cast(Counter(), Counter(spec=HYBRID)),
    "Use protocol 1.3.0": lambda: cast(Counter(spec=HYBRID), protocol="1.2.0"),
    "protocol must be one of": lambda: cast(protocol=1.5),
    "package must be a version": lambda: cast(package="newest"),
    "sleep_seconds must be 0 or more": lambda: cast(sleep_seconds=-1),
    "None for on demand": lambda: cast(Counter(decision_period=0)),
    "less than its decision_period": lambda: cast(Counter(decision_offset=1)),
    "team must be a whole number": lambda: cast(Counter(team="red")),
    "discrete branches must be": lambda: cast(agent(branches=[0])),
    "is compressed, so": lambda: cast(agent([SensorSpec("", (3,), compressed=True)])),
    "has variable length, so": lambda: cast(agent([SensorSpec("", (3,), variable_length=True)])),
    r"Mine.observe.*clock.*got \(2,\)": lambda: cast(agent(observe=returning([1, 2]))),
    "expected numbers, but got None": lambda: cast(agent(observe=returning(None))),
    "has 2 sensors": lambda: cast(agent([CLOCK, CAMERA])),
    r"has the keys \['time'\]": lambda: cast(agent(observe=returning({"time": 1}))),
    "floats from 0 to 1": lambda: cast(agent([CAMERA], observe=returning([[200.0]]))),
    r"inside observe\(\)": lambda: cast(agent(observe=mock.Agent.end_episode)),
    "flat list of 2 flags": lambda: cast(agent(branches=[1, 1], mask=returning([[1], [1]]))),
    "nothing in branch 1": lambda: cast(agent(branches=[1, 2], mask=returning([1, 0, 0]))),
    "was destroyed": lambda: cast(script={1: revive}),
    "numbered from 1": lambda: cast(script={1: lambda s: s.end_group_episode(0)}),
    "aggregation must be": lambda: cast(script={1: lambda s: s.add_stat("k", 1, "mean")}),
    "side channel by UUID": lambda: cast(script={1: lambda s: s.send_message(7, b"")}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        Trainer(MISTAKES[message]()).step()
