"""What players cost this machine, and how much room it has for more."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from unity_gym_bridge.envs.pool import UnityPoolEnv

_CGROUP = Path("/sys/fs/cgroup")
# The folder, limit, use and reclaimable part of the use, in versions 2 and 1.
_CGROUP_MEMORY = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class Usage(NamedTuple):
    """What a pool's first player has used so far.

    Attributes:
        unity_seconds: CPU time, with that of its launcher and children.
        grpc_seconds: CPU time of the process that serves it.
        memory: The bytes that all of these hold.
    """

    unity_seconds: float
    grpc_seconds: float
    memory: int


def usage(pool: UnityPoolEnv) -> Usage | None:
    """None unless the player is a running process that we launched."""
    if (pid := getattr(pool._engine._players[0].transport, "pid", None)) is None:
        return None
    try:
        player = psutil.Process(pid)
        unity, host = [player, *player.children(recursive=True)], psutil.Process(player.ppid())
        return Usage(
            sum(map(_cpu_seconds, unity)),
            _cpu_seconds(host),
            sum(process.memory_info().rss for process in [*unity, host]),
        )
    except psutil.Error:
        return None


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def busy_share() -> float:
    """How much of the machine's CPU is in use just now."""
    return psutil.cpu_percent(interval=0.2) / 100


def free_memory() -> int:
    """The bytes that are available, within a container's limit."""
    free = psutil.virtual_memory().available
    for folder, limit, used, cache in _CGROUP_MEMORY:
        with suppress(OSError, ValueError, KeyError):  # no such cgroup, or its limit is "max"
            group = _CGROUP / folder
            room = int((group / limit).read_text()) - int((group / used).read_text())
            stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            free = min(free, room + int(stat[cache]))
    return free
