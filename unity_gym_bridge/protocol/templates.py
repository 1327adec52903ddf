"""The bytes around a sensor's floats, which are the same in every record of a behavior."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from unity_gym_bridge.protocol.generated.mlagents_wire_pb2 import Observation
from unity_gym_bridge.protocol.layout import ImageLayout


class SensorTemplate(NamedTuple):
    """Any `head + floats + tail` is an observation with the same shape, order and name.

    Attributes:
        head: What comes before the floats.
        float_bytes: Their size.
        tail: What comes after them.
        shape: Of the result, with an image's channels last.
        strides: The steps through the floats that give that shape.
    """

    head: bytes
    float_bytes: int
    tail: bytes
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, observation: Observation, layout: ImageLayout) -> SensorTemplate | None:
        """Return the template, or None if the observation is compressed or has the wrong size."""
        count = len(observation.float_data.data)
        if (
            observation.compression_type
            or observation.compressed_channel_mapping
            or observation.HasField("compressed_data")
            or count != math.prod(layout.shape(observation))
        ):
            return None
        copy = Observation()
        copy.CopyFrom(observation)
        if copy.HasField("float_data"):
            copy.float_data.DiscardUnknownFields()
        whole = copy.SerializeToString()
        copy.ClearField("shape")
        copy.ClearField("float_data")
        tail = copy.SerializeToString()
        head = whole[: len(whole) - len(tail) - 4 * count]
        view = layout.arrange(np.empty(count, np.float32), observation)
        return cls(head, 4 * count, tail, view.shape, view.strides)
