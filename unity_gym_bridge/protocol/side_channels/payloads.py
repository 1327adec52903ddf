"""The messages of the built-in channels for parameters, float properties and statistics."""

from __future__ import annotations

from unity_gym_bridge.core.errors import ProtocolError
from unity_gym_bridge.protocol.parameters import Gaussian, Sampler, Uniform, derive_seed
from unity_gym_bridge.protocol.side_channels.messages import IncomingMessage, OutgoingMessage
from unity_gym_bridge.protocol.statistics import StatsAggregationMethod

_CONSTANT, _SAMPLER = 0, 1
_UNIFORM, _GAUSSIAN, _MULTI_RANGE = 0, 1, 2


def write_parameter(key: str, value: float | Sampler, player_seed: int = 0) -> OutgoingMessage:
    """Encode a checked parameter. `player_seed` matters only to a sampler without a seed."""
    message = OutgoingMessage()
    message.write_string(key)
    if not isinstance(value, Sampler):
        message.write_int32(_CONSTANT)
        message.write_float32(value)
        return message
    message.write_int32(_SAMPLER)
    message.write_int32(derive_seed(player_seed, key) if value.seed is None else value.seed)
    if isinstance(value, Uniform):
        message.write_int32(_UNIFORM)
        message.write_float32(value.low)
        message.write_float32(value.high)
    elif isinstance(value, Gaussian):
        message.write_int32(_GAUSSIAN)
        message.write_float32(value.mean)
        message.write_float32(value.std)
    else:
        message.write_int32(_MULTI_RANGE)
        message.write_float32_list([edge for pair in value.ranges for edge in pair])
    return message


def read_parameter(message: IncomingMessage) -> tuple[str, float | None]:
    """A parameter's name and its constant, which is None for a sampler."""
    key = message.read_string()
    return key, message.read_float32() if message.read_int32() == _CONSTANT else None


def write_property(key: str, value: float) -> OutgoingMessage:
    message = OutgoingMessage()
    message.write_string(key)
    message.write_float32(value)
    return message


def read_stat(message: IncomingMessage) -> tuple[str, float, StatsAggregationMethod]:
    key, value, method = message.read_string(), message.read_float32(), message.read_int32(-1)
    try:
        return key, value, StatsAggregationMethod(method)
    except ValueError:
        raise ProtocolError(
            f"The statistic {key!r} is cut short, or its aggregation method is unknown."
        ) from None
