"""The mock plays the real player's scenes, and must send what Unity's own runtime sends."""

import struct

import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.mock import unity_scenes
from unity_gym_bridge.mock.transport import MockTransport
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire


def recorded(path, sender):
    data, at = path.read_bytes(), 0
    while at < len(data):
        who, size = struct.unpack_from(">cI", data, at)
        if who == sender:
            yield data[at + 5 : at + 5 + size]
        at += 5 + size


def split_floats(data):
    """The message less its floats, which C# adds up in single precision, and those floats."""
    message, floats = wire.UnityMessage.FromString(data), []
    message.DiscardUnknownFields()
    output = message.unity_output.rl_output
    for name in sorted(output.agent_infos):
        for entry in output.agent_infos[name].value:
            floats += [entry.reward, entry.group_reward]
            entry.reward = entry.group_reward = 0
            for observation in entry.observations:
                floats += observation.float_data.data
                observation.ClearField("float_data")
    if output.side_channel:
        first, *stats = output.side_channel.split(b"final_position")
        floats += [struct.unpack_from("<f", stat)[0] for stat in stats]
        output.side_channel = b"".join([first, *(stat[4:] for stat in stats)])
    return message, floats


@pytest.mark.parametrize("name", ["single", "period5", "crowd", "teams", "big"])
def test_every_recorded_message_is_reproduced(shared, name):
    path = shared / "wire" / f"{name}.rpc"
    transport = MockTransport(unity_scenes.Walkers(name=name))
    exchanges = list(zip(recorded(path, b"U"), recorded(path, b"P"), strict=True))
    assert len(exchanges) > 10
    for number, (request, answer) in enumerate(exchanges):
        ours, our_floats = split_floats(transport.receive(1))
        theirs, their_floats = split_floats(request)
        assert ours == theirs, f"message {number}"
        np.testing.assert_allclose(our_floats, their_floats, atol=1e-5, err_msg=f"message {number}")
        transport.send(answer)


@pytest.mark.parametrize("name", ["OnDemand", "Turns", "Reload", "Elimination"])
def test_lifecycles_match_the_real_player(real_player, name):
    rng = np.random.default_rng(0)
    ends = 0
    with (
        ugb.connect(real_player(), args=["--scene", name]) as real,
        ugb.connect(getattr(unity_scenes, name)()) as mock,
    ):
        actions = {}
        for step in range(300):
            theirs, ours = (p.step(actions) if step % 67 else p.reset() for p in (real, mock))
            np.testing.assert_equal(fields(ours), fields(theirs), f"step {step}")
            actions = {key: rng.uniform(-1, 1, ((~r.done).sum(), 1)) for key, r in ours.items()}
            ends += sum(result.done.sum() for result in ours.values())
    assert ends > 20


def fields(results):
    names = ("agent_id", "reward", "done", "max_step", "group_id", "group_reward")
    return {
        key: {name: getattr(result, name)[row_order(result)] for name in names}
        | {"obs": result.obs[0][row_order(result)]}
        for key, result in results.items()
    }


def row_order(result):
    """Wire order, but a group's ends by id: Unity keeps a group's members in a hash set."""
    rows = np.arange(result.n_agents())
    ended = rows[result.done & (result.group_id > 0)]
    rows[ended] = ended[result.agent_id[ended].argsort()]
    return rows
