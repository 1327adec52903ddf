"""Hand-made messages from Unity, and readers for our answers."""

import io
import struct
from uuid import UUID

import numpy as np
from PIL import Image

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.protocol.connection import Connection
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as pb

HEADER_ONLY = bytes.fromhex("0a 03 08 c8 01")
ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
ECHO = UUID("12345678-1234-5678-9abc-def012345678")

# The package that first spoke each protocol.
PACKAGES = {
    "API-14": "",
    "0.15.0": "0.15.0",
    "0.16.0": "0.16.0",
    "1.0.0": "1.0.0-preview",
    "1.1.0": "1.4.0-preview",
    "1.2.0": "1.5.0-preview",
    "1.3.0": "1.7.2-preview",
    "1.4.0": "1.8.0-preview",
    "1.5.0": "1.9.0-preview",
}


def from_unity(**output):
    return pb.UnityMessage(header={"status": 200}, unity_output=output).SerializeToString()


def hello(protocol="1.5.0", package=None, **fields):
    package = PACKAGES.get(protocol, "") if package is None else package
    greeting = {"communication_version": protocol, "package_version": package, **fields}
    return from_unity(rl_initialization_output=greeting)


def connect(protocol="1.5.0", package=None, *, seed=0, **options):
    """A connection whose first reset is due."""
    connection = Connection(seed=seed, **options)
    connection.handshake(hello(protocol, package))
    connection.confirm(HEADER_ONLY)
    return connection


def brain(name="A", continuous=0, branches=(), old=False):
    if old:
        return pb.BrainParameters(
            brain_name=name,
            vector_action_size=[continuous] if continuous else branches,
            vector_action_space_type=int(continuous > 0),
        )
    spec = pb.ActionSpec(
        num_continuous_actions=continuous,
        num_discrete_actions=len(branches),
        discrete_branch_sizes=branches,
    )
    return pb.BrainParameters(brain_name=name, action_spec=spec)


def floats(values, shape=None, **fields):
    values = np.asarray(values, np.float32)
    data = pb.FloatData(data=values.ravel().tolist())
    return pb.Observation(shape=values.shape if shape is None else shape, float_data=data, **fields)


def png_file(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels, np.uint8)).save(file, "PNG", **options)
    return file.getvalue()


def deep_gray_png_file(pixels):
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels, np.uint16)).save(file, "PNG")
    return file.getvalue()


def png(data, shape, mapping=(), name="Camera", **fields):
    """A compressed observation, from bytes or from pixels with a multiple of three channels."""
    if not isinstance(data, bytes):
        data = b"".join(png_file(data[..., c : c + 3]) for c in range(0, data.shape[2], 3))
    return pb.Observation(
        shape=shape,
        compression_type=1,
        compressed_data=data,
        compressed_channel_mapping=mapping,
        name=name,
        **fields,
    )


def agent(agent_id, *observations, **fields):
    return pb.AgentInfo(id=agent_id, observations=observations or [floats([agent_id])], **fields)


def call(agents=None, brains=(), **fields):
    infos = {name: pb.AgentInfoList(value=records) for name, records in (agents or {}).items()}
    return from_unity(
        rl_output=pb.RLOutput(agent_infos=infos, **fields),
        rl_initialization_output=pb.InitializationOutput(brain_parameters=brains),
    )


def observe(observation, package="2.3.0", **options):
    """What one agent's only sensor decodes to."""
    results = connect("1.5.0", package, **options).receive(
        call({"A": [agent(0, observation)]}, [brain()])
    )
    return results["A"].obs[0][0]


def actions(continuous=None, discrete=None):
    n = len(discrete if continuous is None else continuous)
    return Actions(
        np.array(np.zeros((n, 0)) if continuous is None else continuous, np.float32),
        np.array(np.zeros((n, 0)) if discrete is None else discrete, np.int32),
    )


def rl_input(answer):
    return pb.UnityMessage.FromString(answer).unity_input.rl_input


def text(value):
    return struct.pack("<i", len(value)) + value.encode()


def frame(channel, payload):
    head = channel.bytes_le if isinstance(channel, UUID) else struct.pack("<i", channel)
    return head + struct.pack("<i", len(payload)) + payload


def stat(key, value, aggregation=0):
    return frame(STATS, text(key) + struct.pack("<fi", value, aggregation))


def constant(key, value):
    return frame(PARAMETERS, text(key) + struct.pack("<if", 0, value))
