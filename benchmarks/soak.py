"""Memory growth over a long run, with ids that keep changing and statistics that nobody reads."""

import argparse
import sys
import tempfile

import numpy as np
import psutil

import unity_gym_bridge as ugb
from unity_gym_bridge import mock

LIMIT_MB = 10


class Mayfly(mock.Agent):
    spec = ugb.BehaviorSpec([ugb.SensorSpec("age", (1,))], ugb.ActionSpec(1))

    def observe(self):
        return [self.step_count]

    def act(self, continuous, discrete):
        self.scene.add_stat("age", self.step_count)


class Mayflies(mock.Scene):
    new_ids = True

    def start(self):
        self.add(Mayfly(max_step=3))
        self.add(Mayfly(max_step=7))


def growth_mb(build, steps):
    """For this process, and for the host if there is one, after a tenth of the steps as warm-up."""
    actions = np.zeros((2, 1), np.float32)
    with ugb.make_vec(build) as envs:
        envs.reset()
        watched = [psutil.Process(), *psutil.Process().children()]
        for _ in range(steps // 10):
            envs.step(actions)
        before = [process.memory_info().rss for process in watched]
        for _ in range(steps):
            envs.step(actions)
        return [(p.memory_info().rss - rss) / 1e6 for p, rss in zip(watched, before, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="a tenth as many over gRPC")
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        ours, host = growth_mb(mock.write_build(Mayflies(), folder), steps // 10)
    print(
        f"{steps // 10:,} steps over gRPC: {ours:+.2f} MB here, {host:+.2f} MB in the host",
        flush=True,
    )
    (alone,) = growth_mb(Mayflies(), steps)
    print(f"{steps:,} steps in-process: {alone:+.2f} MB")
    sys.exit(max(ours, host, alone) >= LIMIT_MB)
