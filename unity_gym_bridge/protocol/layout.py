"""The order in which a player declares and writes the axes of its images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import is_stock_grid
from unity_gym_bridge.protocol.generated.mlagents_wire_pb2 import Observation
from unity_gym_bridge.protocol.versions import Version

# Dimension properties: the two axes of the plane are 2, and the channel axis is 1.
_CHANNELS_FIRST_BY_PROPERTIES: dict[tuple[int, ...], bool] = {(1, 2, 2): True, (2, 2, 1): False}
_STOCK_NAMES = ("camera", "rendertexture", "match3", " (cells)", " (special)")
_CAMERA_LEVELS = 3 * 255  # gray is the mean of three bytes


@dataclass(frozen=True)
class ImageLayout:
    """How to read rank-3 observations as (height, width, channel).

    Attributes:
        channels_first: Whether shapes are declared as (channel, height, width). A sensor whose
            dimension properties show its order is read by those instead.
        float_order: The order of uncompressed values. "declared" is that of the shape.
    """

    channels_first: bool = False
    float_order: Literal["hwc", "chw", "declared"] = "hwc"

    @classmethod
    def of(cls, version: Version, image_order: Literal["hwc", "chw"] | None = None) -> ImageLayout:
        """The layout of this version's built-in sensors. `image_order` overrides `float_order`."""
        return cls(
            version.declares_channels_first,
            image_order or ("declared" if version.writes_floats_as_declared else "hwc"),
        )

    def shape(self, observation: Observation) -> tuple[int, ...]:
        """The observation's shape, with an image's channels last."""
        shape = tuple(observation.shape)
        if len(shape) == 3 and self._declares_channels_first(observation):
            return shape[1], shape[2], shape[0]
        return shape

    def arrange(self, values: Array, observation: Observation) -> Array:
        """View an observation's flat uncompressed values in its `shape`."""
        shape = self.shape(observation)
        if len(shape) == 3 and (
            self.float_order == "chw"
            or (self.float_order == "declared" and self._declares_channels_first(observation))
        ):
            height, width, channels = shape
            return values.reshape(channels, height, width).transpose(1, 2, 0)
        return values.reshape(shape)

    def is_ambiguous(self, observation: Observation) -> bool:
        """Whether its values would be arranged otherwise if they were in the declared order."""
        shape = self.shape(observation)
        return (
            len(shape) == 3
            and not observation.compression_type
            and self.float_order == "hwc"
            and self._declares_channels_first(observation)
            and min(shape[0] * shape[1], shape[2]) > 1
        )

    def _declares_channels_first(self, observation: Observation) -> bool:
        properties = tuple(observation.dimension_properties)
        return _CHANNELS_FIRST_BY_PROPERTIES.get(properties, self.channels_first)


def is_stock_image(observation: Observation) -> bool:
    """Whether one of Unity's own sensors wrote this, by its name or a renamed camera's values."""
    name = observation.name
    if is_stock_grid(name) or any(stock in name.lower() for stock in _STOCK_NAMES):
        return True
    values = np.array(observation.float_data.data[:])
    if not ((values >= 0) & (values <= 1)).all():
        return False
    levels = values * _CAMERA_LEVELS
    return bool((values % 1).any() and np.allclose(levels, levels.round(), rtol=0, atol=1e-3))
