"""A behavior's sensors as a Gymnasium space."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import SensorSpec

Observation = Any  # an array for one sensor, or a dict of arrays for several


class ObservationFormat:
    """Packs one array per sensor into what the observation space describes.

    Attributes:
        space: For one agent.
        sensor_indices: For each key, the sensor's place in Unity's order. Empty ones are left out.
        uint8_sensors: The places of the sensors that give uint8.
    """

    def __init__(self, sensors: Sequence[SensorSpec], *, float_images: bool) -> None:
        keys = _unique_keys(sensors)
        self.sensor_indices = {
            keys[index]: index for index, sensor in enumerate(sensors) if math.prod(sensor.shape)
        }
        boxes = [(key, _box(sensors[i], float_images)) for key, i in self.sensor_indices.items()]
        self.space: spaces.Space[Any]
        if len(boxes) > 1:
            self.space = spaces.Dict(list(boxes))  # a list keeps Unity's order; a dict is sorted
        else:
            self.space = boxes[0][1] if boxes else spaces.Box(-np.inf, np.inf, (0,), np.float32)
        self.uint8_sensors = {i for i, s in enumerate(sensors) if s.dtype(float_images) is np.uint8}
        self._indices = list(self.sensor_indices.values())
        cameras = [i for i in self._indices if len(sensors[i].shape) == 3]
        # Grid sensors have the same rank, but seldom one or three channels.
        self._camera = min(cameras, key=lambda i: sensors[i].shape[2] not in (1, 3), default=None)

    @property
    def has_camera(self) -> bool:
        return self._camera is not None

    def pack(self, sensors: Sequence[Array], batch: tuple[int, ...]) -> Observation:
        """Arrange these arrays, without copying them."""
        if len(self._indices) > 1:
            return {key: sensors[index] for key, index in self.sensor_indices.items()}
        return sensors[self._indices[0]] if self._indices else np.zeros((*batch, 0), np.float32)

    def row(self, tables: Sequence[Array], row: int) -> Observation:
        """A copy of one agent's observation."""
        return self.pack([table[row].copy() for table in tables], ())

    def rows(self, tables: Sequence[Array], rows: Array) -> Observation:
        """A copy of several agents' observations."""
        return self.pack([table.take(rows, 0) for table in tables], (len(rows),))

    def split(self, sensors: Sequence[Array], rows: int) -> list[Observation]:
        """One observation for each row, as views of arrays that nothing else holds."""
        batch = self.pack(sensors, (rows,))
        if isinstance(batch, dict):
            return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        return list(batch)

    def frame(self, tables: Sequence[Array], row: int) -> Array:
        """What the first camera shows, as uint8 (height, width, 3)."""
        assert self._camera is not None
        return as_frame(tables[self._camera][row])


def as_frame(image: Array) -> Array:
    """Any (height, width, channel) observation as a new uint8 RGB picture."""
    if image.dtype != np.uint8:
        image = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    # Stacked frames run oldest first.
    newest = image[..., -3:] if image.shape[2] % 3 == 0 else image[..., -1:].repeat(3, axis=2)
    return np.array(newest)


def _box(sensor: SensorSpec, float_images: bool) -> spaces.Box:
    if not sensor.compressed:
        return spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)
    return spaces.Box(0, 1 if float_images else 255, sensor.shape, sensor.dtype(float_images))


def _unique_keys(sensors: Sequence[SensorSpec]) -> list[str]:
    # Libraries turn keys into PyTorch module names, which cannot hold a dot.
    names = [s.name.replace(".", "_") or f"obs_{index}" for index, s in enumerate(sensors)]
    totals = Counter(names)
    taken = {name for name in names if totals[name] == 1}
    keys = []
    for name in names:
        key = name
        if totals[name] > 1:
            number = 0
            while (key := f"{name}_{number}") in taken:
                number += 1
            taken.add(key)
        keys.append(key)
    return keys
