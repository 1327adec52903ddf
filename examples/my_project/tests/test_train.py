from pathlib import Path

import numpy as np
from train import train

import unity_gym_bridge as ugb

GAME = Path(__file__).parents[1] / "game.json"


def test_the_game_gets_bounded_actions_and_a_rising_difficulty(unity):
    game = ugb.mock.like(GAME)
    train(unity.make_vec(game, seed=0), rounds=4, steps=5)
    received = game.launches[-1]
    assert received.parameters == {"difficulty": 0.75}
    assert 0 < np.abs([action.continuous for action in received.actions]).max() <= 1


def test_a_crash_keeps_the_weights(unity, capsys):
    weights = train(unity.make_vec(ugb.mock.like(GAME, crash_at_step=12), seed=0), steps=5)
    assert weights.any()
    assert "Stopped early" in capsys.readouterr().out


def test_it_learns_from_what_it_sees(unity):
    weights = train(unity.make_vec("mock:ball", seed=0))
    seeing = ugb.evaluate("mock:ball", lambda obs, mask: np.tanh(obs @ weights), seed=1)
    blind = ugb.evaluate("mock:ball", lambda obs, mask: np.tanh(0 * obs @ weights), seed=1)
    assert blind.score < 0.3 < 0.6 < seeing.score
