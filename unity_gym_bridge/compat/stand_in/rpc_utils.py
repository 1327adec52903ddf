"""Specs and steps from protobuf records, which is how Unity's trainer reads demonstrations.

Images come in the order of `UnityEnvironment`, whichever order the recording build declared.
"""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from google.protobuf.message import Message
from PIL import Image

from unity_gym_bridge.compat import exceptions
from unity_gym_bridge.compat.specs import BehaviorSpec, convert_spec
from unity_gym_bridge.compat.steps import DecisionSteps, TerminalSteps, split
from unity_gym_bridge.core import errors
from unity_gym_bridge.core import specs as core
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.protocol.decoding import decode_records, decode_spec
from unity_gym_bridge.protocol.generated.mlagents_wire_pb2 import AgentInfo, BrainParameters
from unity_gym_bridge.protocol.layout import ImageLayout
from unity_gym_bridge.protocol.png import decode_png


def behavior_spec_from_proto(
    brain_param_proto: Message, agent_info: Message, *, channels_last: bool = False
) -> BehaviorSpec:
    """Describe a behavior, from its parameters and any one of its records."""
    brain = BrainParameters.FromString(brain_param_proto.SerializeToString())
    record = AgentInfo.FromString(agent_info.SerializeToString())
    layout = _layout([record])
    for sensor in filter(layout.is_ambiguous, record.observations):
        errors.warn(
            f"A record does not say in which order sensor {sensor.name!r} wrote its uncompressed "
            "values. They are read as the built-in sensors of ML-Agents 3.0 to 4.0.0 write them. "
            "With a later version, set the sensor's compression to PNG and record again."
        )
    with _upstream_errors():
        return convert_spec(decode_spec(brain, record, layout), channels_last)


def steps_from_proto(
    agent_info_list: Collection[Message],
    behavior_spec: BehaviorSpec,
    *,
    channels_last: bool = False,
) -> tuple[DecisionSteps, TerminalSteps]:
    """Decode records, and split them into those that ask for an action and those that ended."""
    records = [AgentInfo.FromString(info.SerializeToString()) for info in agent_info_list]
    sensors = []
    for sensor in behavior_spec.observation_specs:
        shape = tuple(sensor.shape)
        if len(shape) == 3 and not channels_last:
            shape = (*shape[1:], shape[0])
        sensors.append(core.SensorSpec(sensor.name, shape))
    spec = core.BehaviorSpec(tuple(sensors), core.ActionSpec(*behavior_spec.action_spec))
    with _upstream_errors():
        result = decode_records(records, spec, _layout(records), behavior="", float_images=True)
    return split(result, channels_last)


def process_pixels(
    image_bytes: bytes,
    expected_channels: int,
    mappings: Sequence[int] | None = None,
    *,
    channels_last: bool = False,
) -> Array:
    """Decode one or more joined PNG files into floats from 0 to 1."""
    with _upstream_errors():
        width, height = Image.open(io.BytesIO(image_bytes)).size
        shape = height, width, expected_channels
        image = decode_png(image_bytes, list(mappings or ()), shape, as_float=True)
    return image if channels_last else np.moveaxis(image, 2, 0)


def _layout(records: Sequence[AgentInfo]) -> ImageLayout:
    """A record names no version. Without dimension properties, the shorter end is the channels."""
    shapes = [o.shape for record in records[:1] for o in record.observations if len(o.shape) == 3]
    return ImageLayout(all(shape[0] <= shape[2] for shape in shapes))


@contextmanager
def _upstream_errors() -> Iterator[None]:
    try:
        yield
    except errors.NonFiniteError as error:
        raise exceptions.NonFiniteException(str(error)) from error
    except (errors.ProtocolError, ValueError, OSError) as error:
        raise exceptions.UnityObservationException(str(error)) from error
