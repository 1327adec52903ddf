"""The engine channel of 0.15, which always sets five values at once."""

from __future__ import annotations

from typing import NamedTuple

from unity_gym_bridge.compat import channels


class EngineConfig(NamedTuple):
    """Every engine setting."""

    width: int
    height: int
    quality_level: int
    time_scale: float
    target_frame_rate: int

    @staticmethod
    def default_config() -> EngineConfig:
        return EngineConfig(80, 80, 1, 20.0, -1)


class EngineConfigurationChannel(channels.EngineConfigurationChannel):
    """Changes the window size, quality level, time scale and frame rate."""

    def set_configuration_parameters(  # type: ignore[override]
        self,
        width: int = 80,
        height: int = 80,
        quality_level: int = 1,
        time_scale: float = 20.0,
        target_frame_rate: int = -1,
    ) -> None:
        # A player of that era fixes its capture frame rate at 60 on any such message.
        super().set_configuration_parameters(
            width, height, quality_level, time_scale, target_frame_rate, 60
        )
