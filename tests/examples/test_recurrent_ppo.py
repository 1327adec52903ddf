import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import unity_gym_bridge as ugb

torch = pytest.importorskip("torch")
pytest.importorskip("matplotlib")
example = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "examples/recurrent_ppo.py"))
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def score(*words):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["recurrent_ppo", *words])
        example.main()
        return float(capsys.readouterr().out.splitlines()[-1].removeprefix("score:"))

    return score


def test_it_learns_and_needs_its_memory(run, tmp_path):
    assert run("--steps", "3000") >= 0.8
    assert (tmp_path / "runs/recurrent_ppo.png").exists()
    assert run("--steps", "3000", "--no-memory") < 0.3


def test_a_fragment_replays_as_it_was_played():
    torch.manual_seed(0)
    agent = example.Agent(2, 2, 8, remembers=True)
    with ugb.make_pool("mock:cue", seed=0, flatten_actions=True) as pool:
        collector = ugb.Collector(pool, agent.explore, max_length=3, memory=agent.blank)
        fragments = collector.collect(steps=200)
    assert {f.episode_length for f in fragments if f.done} == {8}
    for f in fragments:
        distribution = agent(f.observations[None, :-1], f.action_masks[None, :-1], f.memory[None])[
            0
        ]
        replayed = distribution.log_prob(torch.as_tensor(f.actions))[0].detach()
        np.testing.assert_allclose(replayed, f.extras["log_prob"], atol=1e-5)


@pytest.mark.parametrize(
    ("scene", "message"), [("ball", "discrete"), ("grid", "vector"), ("tictactoe", "--behavior")]
)
def test_an_unsuitable_build_is_explained(run, scene, message):
    with pytest.raises(SystemExit, match=message):
        run("--build", f"mock:{scene}")
