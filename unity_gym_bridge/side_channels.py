"""Side channels, for messages between Python and your game's own C# code."""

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
]
