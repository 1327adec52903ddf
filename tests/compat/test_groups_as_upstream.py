"""What POCA reads, from groups whose members die and come back, is as under mlagents-envs."""

import inspect
import json

import pytest

from tests.support.oracle import run_oracle
from unity_gym_bridge import compat, mock
from unity_gym_bridge.mock.scenes.dragon import Dragon

pytestmark = pytest.mark.oracle


def play(environment, build):
    """Every field of each batch and of its rows, with its type. The oracle runs this source too."""
    import json

    import numpy as np

    env, rng, seen = environment(build, seed=3), np.random.RandomState(0), []
    try:
        env.reset()
        ((name, spec),) = env.behavior_specs.items()
        for _ in range(100):
            decisions, terminals = env.get_steps(name)
            for steps, own in (decisions, "action_mask"), (terminals, "interrupted"):
                fields = "obs", "reward", "agent_id", "group_reward", own
                seen.append({field: getattr(steps, field) for field in fields})
                # Upstream documents `group_id` as an array, as ours is, but gives a list of ints.
                seen[-1]["group_id"] = list(map(int, steps.group_id))
                seen[-1]["rows"] = [
                    row._asdict() | {"group_id": int(row.group_id)} for row in steps.values()
                ]
                seen[-1]["index"] = list(steps.agent_id_to_index.items())
            actions = spec.action_spec.empty_action(len(decisions))
            actions.add_discrete(rng.choice(3, (len(decisions), 1), p=[0.1, 0.6, 0.3]))
            env.set_actions(name, actions)
            env.step()
    finally:
        env.close()
    return json.dumps(seen, default=lambda array: [array.tolist(), array.dtype.name, array.shape])


def test_groups_that_lose_members_look_the_same(tmp_path):
    build = str(mock.write_build(Dragon(shuffle=True), tmp_path))
    script = (
        f"{inspect.getsource(play)}\nfrom mlagents_envs.environment import UnityEnvironment\n"
        f"print(play(UnityEnvironment, {build!a}))"
    )
    expected = json.loads(run_oracle("-", stdin=script).splitlines()[-1])
    seen = json.loads(play(compat.UnityEnvironment, build))
    for index, (ours, theirs) in enumerate(zip(seen, expected, strict=True)):
        assert ours == theirs, index

    endings = {
        (row["reward"][0], row["group_reward"][0], row["interrupted"][0])
        for terminals in expected[1::2]
        for row in terminals["rows"]
    }
    death, win, timeout = (-0.25, 0, False), (0, 1, False), (0, 0, True)
    assert endings == {death, win, timeout}
