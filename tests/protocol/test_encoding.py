"""The tiled encoder against protobuf's own."""

import numpy as np
import pytest

from tests.protocol import wire
from tests.protocol.wire import pb
from unity_gym_bridge.core.actions import Actions


@pytest.mark.parametrize("floats", [0, 1, 15, 16, 32, 5000])
@pytest.mark.parametrize("branches", [(), (2,), (128, 3), (129,), (70_000, 2), (2,) * 130])
def test_an_answer_equals_that_of_protobuf_byte_for_byte(floats, branches):
    rng, connection, given = np.random.default_rng(0), wire.connect(), {}
    counts = {"B": 1, "A": 9}
    connection.receive(
        wire.call(
            {name: [wire.agent(i) for i in range(n)] for name, n in counts.items()},
            [wire.brain(name, floats, branches) for name in counts],
        )
    )
    expected = pb.UnityMessage(header={"status": 200})
    for name, n in counts.items():
        continuous = np.asfortranarray(rng.standard_normal((n, floats), np.float32))
        discrete = (rng.random((n, len(branches))) * branches).astype(np.int32)
        continuous[0], discrete[0] = -0.0, np.subtract(branches, 1)
        given[name] = Actions(continuous, discrete)
        for c, d in zip(continuous.tolist(), discrete.tolist(), strict=True):
            expected.unity_input.rl_input.agent_actions[name].value.add(
                vector_actions=c + d, continuous_actions=c, discrete_actions=d
            )
    assert connection.step(given) == expected.SerializeToString(deterministic=True)
