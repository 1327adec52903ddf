"""Follows a player's log as it grows, to find the game's exceptions and Unity's failures."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable
from pathlib import Path

from unity_gym_bridge.core.errors import GameError
from unity_gym_bridge.core.text import printable_lines

MAX_EXCEPTIONS = 100
_LINE_BYTES = 2048
_TEXT_LINES = 5
_FRAMES = 8

_TIMESTAMP = re.compile(r"\A\d{4}-\d\d-\d\dT[\d:.]+Z\|\w+\|")  # from Unity's -timestamps
_EXCEPTION = re.compile(r"[\w.`+]*Exception(:|$)")
_ANY_TYPE = re.compile(r"[\w.`+]+: ")
# Mono writes "  at Type.Method (...)". Unity writes "Type:Method(...)" or "Type.Method (...)".
_FRAME = re.compile(r"\s+at (\S.*)|([\w.`+<>/\[\],|]+[.:][\w`<>|\[\],]+ ?\(.*\))$")
_NO_SOURCE = re.compile(r" (in <[\w ]+>:0|\(at <\w+>:0\))$")
_PLAIN_MESSAGE = re.compile(r"UnityEngine\.(StackTraceUtility:|Debug:Log(Warning)?(Format)? ?\()")
_LOGGING = re.compile(r"UnityEngine\.(Debug|DebugLogHandler|Logger):")
_LIBRARIES = ("System.", "Unity.", "UnityEngine.", "(wrapper ")


class GameLog:
    """What one launch's log has said so far. It holds no open file, and bounded memory.

    Create it before the player starts, so that it can tell an earlier run's file from this one's.

    Attributes:
        exceptions: The first `MAX_EXCEPTIONS` distinct ones, in order. Two are the same if they
            have one type and come from one place in the game, whatever their messages.
        gave_up: Whether ML-Agents failed to reach Python, and went on without it.
        cannot_render: Whether the engine runs without a graphics device.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.exceptions: dict[Hashable, GameError] = {}
        self.gave_up = self.cannot_render = False
        self._name = str(path)
        self._seen = self._stat()
        self._offset = 0
        self._previous = ""
        self._text: list[str] = []
        self._frames: list[str] = []

    def read(self, *, settled: bool = True) -> None:
        """Parse the lines added since the last read. If there are none, this costs one `stat`.

        Args:
            settled: Whether the player is known not to be in the middle of an entry. If not, an
                exception at the very end waits for the next read.
        """
        state = self._stat()
        if state != self._seen:
            self._seen = state
            self._read_to(state[0])
            if not settled:
                return
        self._end_exception()

    def _stat(self) -> tuple[int, int]:
        try:
            status = os.stat(self._name)
        except OSError:
            return 0, 0
        return status.st_size, status.st_mtime_ns

    def _read_to(self, size: int) -> None:
        if size < self._offset:  # another player has begun the file again
            self._offset = 0
        if not size:  # also true of a pipe, which would block
            return
        try:
            with open(self._name, "rb") as file:
                file.seek(self._offset)
                while self._offset < size:
                    line = file.readline(_LINE_BYTES)
                    if len(line) < _LINE_BYTES and not line.endswith(b"\n"):
                        break
                    self._offset += len(line)
                    self._take(_TIMESTAMP.sub("", line.decode(errors="replace").rstrip()))
        except OSError:
            self._seen = (0, 0)  # to try again

    def _take(self, line: str) -> None:
        previous, self._previous = self._previous, line
        if frame := _FRAME.match(line):
            if not self._text and frame[1] and _ANY_TYPE.match(previous):
                self._text = [previous]  # a type whose name does not end in "Exception"
            if not self._frames and _PLAIN_MESSAGE.match(line):
                self._text = []
            if self._text and len(self._frames) < _FRAMES and not _LOGGING.match(line):
                self._frames.append(frame[1] or frame[2])
            return
        begins = _EXCEPTION.match(line)
        if begins or self._frames or not line:
            self._end_exception()
        if begins or 0 < len(self._text) < _TEXT_LINES:
            self._text.append(line)
        self.gave_up |= "Will perform inference instead" in line
        self.cannot_render |= line == "Forcing GfxDevice: Null"

    def _end_exception(self) -> None:
        if not self._text:
            return
        lines, frames = self._text, self._frames
        self._text, self._frames = [], []
        key = _identity(lines[0], frames)
        if key not in self.exceptions and len(self.exceptions) < MAX_EXCEPTIONS:
            # Without frames, nothing shows where the message ends and the next one begins.
            text = "\n".join(lines if frames else lines[:1])
            frames = [_NO_SOURCE.sub("", frame) for frame in frames]
            message = printable_lines("\n    at ".join([f"The game threw {text}", *frames]))
            self.exceptions[key] = GameError(message, text, tuple(frames), self.path)


def _identity(first_line: str, frames: list[str]) -> Hashable:
    """The type, and the frames down to the first of the game's own."""
    if not frames:
        return re.sub(r"\d+", "0", first_line)
    own = next((i for i, frame in enumerate(frames) if not frame.startswith(_LIBRARIES)), _FRAMES)
    return first_line.partition(":")[0], *frames[: own + 1]
