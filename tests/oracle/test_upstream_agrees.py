"""Unmodified mlagents-envs drives a mock build, and must see what the bridge sees."""

import json
from pathlib import Path

import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.oracle.zoo import Zoo
from tests.support.oracle import NEW_ORACLE, OLD_ORACLE, oracle_command, run_oracle
from unity_gym_bridge import mock

pytestmark = pytest.mark.oracle

SEED = 11
PARAMETERS = {"bonus": 0.5, "slope": 2.0, "reach": 3.0}
STEPS, SECOND_RESET = 50, 35


def random_actions(rng, spec, decisions):
    n, size = decisions.n_agents(), spec.actions.continuous_size
    choices = [(rng.random(m.shape) * ~m).argmax(axis=1) for m in decisions.action_mask or ()]
    return np.float32(rng.uniform(-1, 1, (n, size))), np.int32(choices).reshape(-1, n).T


def columns(result, **extra):
    return {
        "id": result.agent_id,
        "obs": result.obs,
        "reward": result.reward,
        "group": result.group_id,
        "group_reward": result.group_reward,
        **extra,
    }


def play(build):
    """Return the steps taken, the columns seen by step, behavior and kind, and the statistics."""
    rng = np.random.default_rng(0)
    steps, seen, stats, actions = [], {}, [], {}
    with ugb.connect(build, seed=SEED, parameters=PARAMETERS, images="float") as unity:
        for step in range(STEPS):
            if step in (0, SECOND_RESET):
                steps.append(None)
                results = unity.reset()
            else:
                steps.append(actions)
                kinds = ("continuous", "discrete")
                results = unity.step(
                    {name: dict(zip(kinds, pair, strict=True)) for name, pair in actions.items()}
                )
            actions = {}
            for name, result in results.items():
                if (live := result.decisions).n_agents():
                    seen[f"{step} {name} decisions"] = columns(live, mask=live.action_mask or [])
                    actions[name] = random_actions(rng, unity.behavior_specs[name], live)
                if (ended := result.terminals).n_agents():
                    seen[f"{step} {name} terminals"] = columns(ended, truncated=ended.max_step)
            popped = unity.pop_stats().items()
            stats.append({key: [s.count, s.total, s.aggregation.value] for key, s in popped})
    return steps, seen, stats


@pytest.mark.parametrize("name", ["ball", "line", "grid", "zoo"])
@pytest.mark.parametrize(("oracle", "protocol"), [(NEW_ORACLE, "1.5.0"), (OLD_ORACLE, "0.15.0")])
def test_upstream_sees_the_same_values(tmp_path, oracle, protocol, name):
    oracle_command(oracle)  # skips before any work
    scene = Zoo(protocol=protocol) if name == "zoo" else mock.load(name, protocol=protocol)
    build, output = mock.write_build(scene, tmp_path), tmp_path / "upstream.json"
    steps, ours, our_stats = play(build)
    plan = {"seed": SEED, "parameters": PARAMETERS, "steps": steps}
    stdin = json.dumps(plan, default=np.ndarray.tolist)
    script = Path(__file__).with_name("drive_upstream.py")
    run_oracle(script, build, output, variable=oracle, stdin=stdin)
    theirs, their_stats = json.loads(output.read_text())

    assert any(key.endswith("terminals") for key in ours)
    assert ours.keys() == theirs.keys()
    for key, our_columns in ours.items():
        our_obs, their_obs = our_columns.pop("obs"), theirs[key].pop("obs")
        for mine, upstream in zip(our_obs, their_obs, strict=True):
            assert mine.shape == np.shape(upstream), key
            np.testing.assert_allclose(mine, upstream, rtol=0, atol=1e-6, err_msg=key)
        assert json.loads(json.dumps(our_columns, default=np.ndarray.tolist)) == theirs[key], key
    assert our_stats == their_stats
    assert any(our_stats) == (protocol == "1.5.0")
