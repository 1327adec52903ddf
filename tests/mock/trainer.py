"""A bare trainer that reads the mock's messages field by field, without the bridge's decoder."""

from unity_gym_bridge.mock.transport import MockTransport
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire

STEP, RESET, QUIT = range(3)
CAPABILITIES = [field.name for field in wire.Capabilities.DESCRIPTOR.fields]


def greeting(seed=0, without=(), package="0.20.0"):
    message = wire.UnityMessage(header=wire.Header(status=200))
    hello = message.unity_input.rl_initialization_input
    hello.seed, hello.communication_version, hello.package_version = seed, "1.5.0", package
    for name in CAPABILITIES:
        setattr(hello.capabilities, name, name not in without)
    return message


def answer(actions=None, command=STEP, side_channel=b""):
    """`actions` has a list per behavior, with the fields of each agent's action as a dict."""
    message = wire.UnityMessage(header=wire.Header(status=200))
    rl_input = message.unity_input.rl_input
    rl_input.SetInParent()
    rl_input.command, rl_input.side_channel = command, side_channel
    for name, rows in (actions or {}).items():
        rl_input.agent_actions[name].value.extend(wire.AgentAction(**row) for row in rows)
    return message


class Trainer:
    """Shakes hands. `message` is always the player's latest."""

    def __init__(self, scene, side_channel=b"", **hello):
        self.transport = MockTransport(scene)
        self.hello = wire.UnityMessage.FromString(self.transport.receive(1))
        self.exchange(greeting(**hello))
        self.exchange(answer(command=RESET, side_channel=side_channel))

    def exchange(self, message):
        self.transport.send(message.SerializeToString())
        data = self.transport.receive(1)
        self.message = None if data is None else wire.UnityMessage.FromString(data)
        return self

    def step(self, actions=None, **fields):
        return self.exchange(answer(actions, **fields))

    @property
    def output(self):
        return self.message.unity_output.rl_output

    @property
    def entries(self):
        """Those of all behaviors, by behavior name."""
        infos = self.output.agent_infos
        return [entry for name in sorted(infos) for entry in infos[name].value]


def floats(entry, sensor=0):
    return list(entry.observations[sensor].float_data.data)
