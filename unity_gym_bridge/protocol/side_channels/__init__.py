"""Messages that travel beside observations and actions, with the API of mlagents-envs."""

from unity_gym_bridge.protocol.engine_settings import EngineConfig
from unity_gym_bridge.protocol.side_channels.channels import (
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    RawBytesChannel,
    SideChannel,
    StatsSideChannel,
)
from unity_gym_bridge.protocol.side_channels.messages import IncomingMessage, OutgoingMessage
from unity_gym_bridge.protocol.side_channels.router import check_side_channels
from unity_gym_bridge.protocol.statistics import StatsAggregationMethod

__all__ = [
    "EngineConfig",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "IncomingMessage",
    "OutgoingMessage",
    "RawBytesChannel",
    "SideChannel",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "check_side_channels",
]
