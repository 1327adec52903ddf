"""The real player gives through compat what its scenes gave through mlagents-envs 1.1.0."""

import json
import uuid
from collections import Counter

import numpy as np
import pytest

from unity_gym_bridge import compat


def play(env, rng):
    for name, (_, actions) in env.behavior_specs.items():
        asking = env.get_steps(name)[0]
        choices = [
            [rng.choice(np.flatnonzero(~branch)) for branch in asking[agent].action_mask or ()]
            for agent in asking
        ]
        discrete = np.reshape(choices, (len(asking), actions.discrete_size))
        continuous = rng.uniform(-1, 1, (len(asking), actions.continuous_size))
        env.set_actions(name, compat.ActionTuple(continuous, discrete))
    env.step()


def count(env, totals):
    for name in env.behavior_specs:
        asking, ended = env.get_steps(name)
        total = totals.setdefault(name, Counter())
        total.update(
            decisions=len(asking),
            terminals=len(ended),
            interrupted=ended.interrupted.sum(),
            replies_with_only_terminals=int(bool(ended) and not asking),
        )
        for steps in asking, ended:
            columns = {"reward": steps.reward, "group_reward": steps.group_reward}
            for key, values in [*columns.items(), *enumerate(steps.obs)]:
                total[key] += values.sum(dtype=float)


@pytest.mark.parametrize("scene", ["single", "period5", "crowd", "teams", "big"])
def test_the_recorded_runs_repeat(scene, real_player, shared):
    expected = json.loads((shared / "wire/expected.json").read_text())[scene]
    engine, stats = compat.EngineConfigurationChannel(), compat.StatsSideChannel()
    parameters = compat.EnvironmentParametersChannel()
    echo = compat.RawBytesChannel(uuid.UUID("12345678-1234-5678-9abc-def012345678"))
    engine.set_configuration_parameters(84, 84, 0, 20.0, -1)
    env = compat.UnityEnvironment(
        str(real_player()),
        seed=7,
        no_graphics=True,
        side_channels=[engine, parameters, stats, echo],
        additional_args=["--scene", scene],
    )
    rng, totals = np.random.RandomState(1), {}
    try:
        for steps in expected["steps_after_each_reset"]:
            if totals:
                parameters.set_float_parameter("start", 0.125)
                echo.send_raw_data(b"hello")
            env.reset()
            count(env, totals)
            for _ in range(steps):
                play(env, rng)
                count(env, totals)
    finally:
        env.close()

    assert [m.decode() for m in echo.get_and_clear_received_messages()] == expected["echoed"]
    assert {k: len(v) for k, v in stats.get_and_reset_stats().items()} == expected["stats"]
    assert totals.keys() == expected["behaviors"].keys()
    for name, facts in expected["behaviors"].items():
        sensors, actions = env.behavior_specs[name]
        assert [[s.name, list(s.shape)] for s in sensors] == facts.pop("observations")
        assert actions == (facts.pop("continuous_size"), tuple(facts.pop("discrete_branches")))
        facts.update(enumerate(facts.pop("observation_sums")))
        assert dict(totals[name]) == pytest.approx(facts, rel=1e-6)
