"""The engine channel, which raises `UnitySideChannelException` as in mlagents-envs."""

from __future__ import annotations

from unity_gym_bridge import side_channels
from unity_gym_bridge.compat.exceptions import UnitySideChannelException


class EngineConfigurationChannel(side_channels.EngineConfigurationChannel):
    """Changes the window size, quality level, time scale and frame rates."""

    def set_configuration_parameters(
        self,
        width: int | None = None,
        height: int | None = None,
        quality_level: int | None = None,
        time_scale: float | None = None,
        target_frame_rate: int | None = None,
        capture_frame_rate: int | None = None,
    ) -> None:
        try:
            super().set_configuration_parameters(
                width, height, quality_level, time_scale, target_frame_rate, capture_frame_rate
            )
        except ValueError as error:
            raise UnitySideChannelException(str(error)) from error
