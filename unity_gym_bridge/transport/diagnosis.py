"""Likely causes of a failure. They are guesses, so none of them stops a launch."""

from __future__ import annotations

import os
import platform
import re
import signal
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from unity_gym_bridge.transport.launch import PlayerCommand

UNITY_RECEIVE_BYTES = 4 * 2**20

_SYSTEMS = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}
_MAGIC = {
    b"\x7fELF": "Linux",
    b"MZ": "Windows",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",
}
_ELF_CPUS = {3: "i686", 62: "x86_64", 183: "aarch64"}
_NO_DISPLAY = re.compile(
    r"(open|connect to)( X)? display|no available video device|video driver \(null\)", re.IGNORECASE
)
_NO_RENDERER = re.compile(r"GraphicsDeviceType is Null|RenderTexture\.Create failed")


def foreign_build(executable: Path, system: str = sys.platform) -> str:
    """Say so if the executable is for another system or CPU."""
    try:
        with executable.open("rb") as file:
            head = file.read(20).ljust(20, b"\0")
    except OSError:
        return ""
    here = _SYSTEMS.get(system, system)
    target = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), here)
    if target != here:
        return f"This is a build for {target}, not {here}. In Unity, build it again for {here}."
    cpu, ours = _ELF_CPUS.get(struct.unpack_from("<H", head, 18)[0]), platform.machine()
    if head.startswith(b"\x7fELF") and cpu not in (None, ours):
        return f"This is a build for another CPU ({cpu}, not {ours}). Build it again for {ours}."
    return ""


def likely_causes(
    command: PlayerCommand, log: str, *, connected: bool, exit_code: int | None
) -> Iterator[str]:
    """Yield what may explain why this player failed, given the end of its logs."""
    executable = command.executable
    if not connected:
        data = executable.with_name(f"{executable.stem}_Data")
        if foreign := foreign_build(executable):
            yield foreign
        elif not (
            data.is_dir()
            or executable.with_name(f"{executable.name}_Data").is_dir()
            or executable.parent.name == "MacOS"
        ):
            yield (
                f"There is no {data.name} folder beside the executable. A Unity build needs it: "
                "copy the build's whole folder, and keep the two names alike."
            )
    # A launcher may bring its own display.
    headless = sys.platform == "linux" and not (
        command.launcher or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )
    if command.graphics and ((headless and not connected) or _NO_DISPLAY.search(log)):
        yield (
            "Graphics are on, but there seems to be no display. Pass "
            'launcher=["xvfb-run", "-a"], or graphics=False if no agent has a camera.'
        )
    if not command.graphics and (_NO_RENDERER.search(log) or exit_code == -signal.SIGSEGV):
        yield (
            "Graphics are off, and a camera sensor can crash a player that cannot render. If the "
            'scene has one, pass graphics=True, and without a display launcher=["xvfb-run", "-a"].'
        )


def oversized_answer(size: int) -> str:
    """Say so if an answer of this size is more than Unity takes."""
    if size <= UNITY_RECEIVE_BYTES:
        return ""
    return (
        f"Our last answer had {size:,} bytes, and Unity quits on one over 4 MiB. Send less "
        "side-channel data in one step, or spread the agents over more players."
    )
