"""Camera sensors as a video or as pictures."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.envs.pool import PoolStep
from unity_gym_bridge.envs.spaces import BehaviorSpaces, as_frame
from unity_gym_bridge.envs.view import RENDER_FPS

_MOST_AGENTS = 8
_GAP = 2
_NO_CAMERA = "This scene has shown no camera sensor, so there is no picture to save."


def _cameras(tables: Sequence[Array]) -> list[int]:
    return [index for index, table in enumerate(tables) if table.ndim == 4 and table.size]


def save_frames(folder: Path, first_obs: Mapping[str, Sequence[Array]]) -> list[Path]:
    """Write "<behavior>-<sensor index>.png" for each camera, from one agent's observation."""
    from PIL import Image

    frames: dict[Path, Array] = {}
    stems: set[str] = set()
    for behavior, sensors in first_obs.items():
        stem = re.sub(r"[^\w=-]", "_", behavior)
        while stem.casefold() in stems:  # Windows and macOS ignore the case of file names
            stem += "_"
        stems.add(stem.casefold())
        frames.update({folder / f"{stem}-{i}.png": sensors[i][0] for i in _cameras(sensors)})
    if not frames:
        raise ValueError(_NO_CAMERA)
    folder.mkdir(parents=True, exist_ok=True)
    for path, image in frames.items():
        Image.fromarray(as_frame(image)).save(path)
    return list(frames)


class Video:
    """Writes a video with a row for each camera, and a column for each of up to eight agents."""

    def __init__(self, path: Path) -> None:
        with needs_extra("video"):
            import imageio.v2 as imageio
        if path.suffix.lower() not in (".mp4", ".gif"):
            raise ValueError(f"--video takes a file that ends in .mp4 or .gif; got {path}.")
        self._path, self._open = path, imageio.get_writer
        self._writer: Any = None
        self._rows: dict[tuple[str, int], Array] = {}  # by behavior and sensor: the latest images

    def add(self, specs: Mapping[str, BehaviorSpec], steps: Mapping[str, PoolStep]) -> None:
        for name, (asked, _) in steps.items():
            sensors = BehaviorSpaces(specs[name]).unpack(asked.obs, len(asked))
            for index in _cameras(sensors):
                if self._writer is None:
                    self._rows[name, index] = sensors[index][:_MOST_AGENTS].copy()
                if (row := self._rows.get((name, index))) is not None:
                    shown = asked.slots < len(row)
                    row[asked.slots[shown]] = sensors[index][shown]
        if self._writer is None:
            self._start()
        rows = [np.hstack([_with_gap(as_frame(one)) for one in row]) for row in self._rows.values()]
        width = max(row.shape[1] for row in rows)
        frame = np.vstack(
            [np.pad(row, ((0, 0), (0, width - row.shape[1]), (0, 0))) for row in rows]
        )
        # Sensors are small, and H.264 needs even sides.
        self._writer.append_data(frame.repeat(2, axis=0).repeat(2, axis=1))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self) -> None:
        if not self._rows:
            raise ValueError(_NO_CAMERA)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._path.suffix.lower() == ".gif":
            self._writer = self._open(self._path, duration=1000 / RENDER_FPS, loop=0)
        else:
            self._writer = self._open(self._path, fps=RENDER_FPS, macro_block_size=2)


def _with_gap(frame: Array) -> Array:
    return np.pad(frame, ((0, _GAP), (0, _GAP), (0, 0)), constant_values=255)
