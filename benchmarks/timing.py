"""Time a step in CPU and on the wall. The baseline's Python imports this too."""

import time
from typing import NamedTuple

# For both sides. With 833 ticks a frame, the real player's cap of 60 frames a second is no limit.
ENGINE = {"time_scale": 100, "capture_frame_rate": 6}


class Timing(NamedTuple):
    cpu: float  # seconds per step
    rate: float  # steps per second


def cpu_clock(pid):
    """What clock_getcpuclockid gives on Linux: all threads of a process, in nanoseconds."""
    return ~pid << 3 | 2


def time_steps(step, seconds, other_pids=()):
    """Count the CPU of this process and of the others, after one step to wake them."""

    def cpu():
        return time.process_time() + sum(time.clock_gettime(cpu_clock(p)) for p in other_pids)

    step()
    count, used, start = 0, cpu(), time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not count:
        step()
        count += 1
    return Timing((cpu() - used) / count, count / elapsed)
