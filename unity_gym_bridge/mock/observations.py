"""Turns what an agent observes into the bytes that Unity would send."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.errors import ProtocolError
from unity_gym_bridge.core.specs import SensorSpec
from unity_gym_bridge.mock.dialect import Dialect
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire

_PNG = 1
_NO_PROPERTY, _TRANSLATIONAL, _VARIABLE_SIZE = 1, 2, 4


class SensorWriter:
    """Serializes one sensor's `Observation`, given the capabilities that both sides have."""

    def __init__(self, sensor: SensorSpec, dialect: Dialect, capabilities: Collection[str]) -> None:
        self.sensor = sensor
        shape = sensor.shape
        is_image = len(shape) == 3
        self._png = sensor.compressed and (
            shape[2] <= 3 or "concatenated_png_observations" in capabilities
        )
        self._channels_first = is_image and dialect.writes_channels_first

        if sensor.variable_length:
            needed = "variable_length_observation"
            if needed in dialect.capabilities and needed not in capabilities:
                raise ProtocolError(f"Unity throws: {sensor} needs the capability {needed}.")
            properties = [_VARIABLE_SIZE, _NO_PROPERTY]
        elif is_image:
            properties = [_TRANSLATIONAL, _TRANSLATIONAL, _NO_PROPERTY]
        else:
            properties = [_NO_PROPERTY] * len(shape)
        axes = (2, 0, 1) if is_image and dialect.declares_channels_first else range(len(shape))
        header = wire.Observation(shape=[shape[axis] for axis in axes])
        if dialect.dimension_properties:
            header.dimension_properties.extend(properties[axis] for axis in axes)
            header.observation_type = int(sensor.goal)
        if dialect.sensor_names:
            header.name = sensor.name
        if self._png:
            header.compression_type = _PNG
            if shape[2] not in (1, 3) and "compressed_channel_mapping" in capabilities:
                header.compressed_channel_mapping.extend(
                    [*range(shape[2]), *[-1] * (-shape[2] % 3)]
                )
        self._prefix: bytes = header.SerializeToString()
        if not self._png:
            # Packed floats end their field, so everything before them is the same every time.
            size = math.prod(shape)
            zeros = wire.Observation(float_data=wire.FloatData(data=[0.0] * size))
            self._prefix += zeros.SerializeToString()[: -4 * size or None]

    def write(self, values: Any) -> bytes:
        """Raises `ValueError` if the values do not fit the sensor."""
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"expected numbers, but got {values!r:.80}")
        if array.shape != self.sensor.shape:
            array = self._fit(array)
        if self.sensor.compressed:
            array = _as_pixels(array)
            if self._png:
                data: bytes = wire.Observation(compressed_data=_pngs(array)).SerializeToString()
                return self._prefix + data
            array = array / 255
        if self._channels_first:
            array = array.transpose(2, 0, 1)
        return self._prefix + array.astype("<f4").tobytes()

    def _fit(self, array: Array) -> Array:
        shape = self.sensor.shape
        if (*array.shape, 1) == shape:
            return array[..., None]
        if self.sensor.variable_length:
            rows = array.reshape(0, shape[1]) if array.size == 0 else array
            if rows.shape[1:] == shape[1:] and len(rows) <= shape[0]:
                return np.concatenate([rows, np.zeros((shape[0] - len(rows), shape[1]))])
        raise ValueError(f"expected shape {shape}, but got {array.shape}")


def write_observations(writers: list[SensorWriter], observed: Any, owner: str) -> list[bytes]:
    """Serialize the result of `Agent.observe`, one item per sensor. `owner` is for errors."""
    if not writers:
        return []
    if isinstance(observed, Mapping):
        names = [writer.sensor.name for writer in writers]
        if set(observed) != set(names):
            raise ValueError(
                f"{owner}.observe() has the keys {list(observed)}, but the sensors are {names}."
            )
        observed = [observed[name] for name in names]
    elif len(writers) == 1:
        observed = [observed]
    elif not isinstance(observed, (list, tuple)) or len(observed) != len(writers):
        raise ValueError(
            f"{owner} has {len(writers)} sensors, so observe() must return a list with one item "
            f"for each, or a dict by name; got {observed!r:.80}."
        )
    written = []
    for writer, values in zip(writers, observed, strict=True):
        try:
            written.append(writer.write(values))
        except ValueError as error:
            raise ValueError(
                f"{owner}.observe() does not fit the sensor {writer.sensor}: {error}."
            ) from error
    return written


def _as_pixels(image: Array) -> Array:
    if image.dtype == np.uint8:
        return image
    scaled = image if image.dtype.kind in "iu" else np.rint(image * 255.0)
    if not (scaled.min() >= 0 and scaled.max() <= 255):
        raise ValueError(
            "a PNG holds integers from 0 to 255 or floats from 0 to 1, but got "
            f"{image.dtype} from {image.min()} to {image.max()}"
        )
    return scaled.astype(np.uint8)


def _pngs(pixels: Array) -> bytes:
    """One RGB file per three channels, back to back. Gray goes as color."""
    from PIL import Image  # Builds without a camera start sooner without it.

    channels = pixels.shape[2]
    if channels == 1:
        pixels = pixels.repeat(3, axis=2)
    elif channels % 3:
        pixels = np.pad(pixels, [(0, 0), (0, 0), (0, -channels % 3)])
    files = io.BytesIO()
    for first in range(0, channels, 3):
        Image.fromarray(pixels[..., first : first + 3]).save(files, "PNG", compress_level=1)
    return files.getvalue()
