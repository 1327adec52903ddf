"""How throughput grows with players, and what one slow player costs the rest.

The players are mock builds that speak real gRPC and sleep through each step. So this measures how
well the bridge overlaps their waiting, and not how many copies of a real game a machine can run.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack

import numpy as np

import unity_gym_bridge as ugb

PLAYERS = 8
SLOW_PLAYER = PLAYERS - 1
STEP_SECONDS = 0.01
SLOWDOWN = 10
SETTLE_SECONDS = 0.3  # lets a new parameter arrive, and a slow step in progress finish

# A label, then the cases whose rates are divided.
RATIOS = [
    (f"make_vec, {PLAYERS} players against 1", "vec", "single"),
    ("make_pool, fast players beside a slow one", "pool_fast_hindered", "pool_fast"),
    ("make_vec, fast players beside a slow one", "vec_fast_hindered", "vec_fast"),
]


class Idler(ugb.mock.Agent):
    spec = ugb.BehaviorSpec([ugb.SensorSpec("state", (8,))], ugb.ActionSpec(continuous_size=2))
    max_step = 100

    def observe(self):
        return [self.step_count] * 8


class Sleepy(ugb.mock.Scene):
    """One agent, which decides on every tick."""

    def start(self):
        self.add(Idler())

    def update(self):
        time.sleep(STEP_SECONDS * self.parameter("slowdown", 1))


def step_vec(envs):
    """Take a step, and return the player of each decision that it brought."""
    *_, info = envs.step(np.zeros((envs.num_envs, 2)))
    return np.flatnonzero(info["acting"])


def step_pool(pool):
    """As `step_vec`, for whichever players are ready."""
    ((name, (decisions, _)),) = pool.recv().items()
    pool.send({name: np.zeros((len(decisions), 2))})
    return decisions.players


def rates(env, step, seconds):
    """Each player's decisions per second."""
    for duration in (SETTLE_SECONDS, seconds):
        decisions = np.zeros(PLAYERS)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            decisions[step(env)] += 1
    return decisions / elapsed


def measure_round(single, envs, pool, seconds):
    """The decisions per second of each case."""
    found = {"single": rates(single, step_vec, seconds).sum()}
    for name, env, step in [("vec", envs, step_vec), ("pool", pool, step_pool)]:
        env.set_parameters({"slowdown": 1}, players=SLOW_PLAYER)
        even = rates(env, step, seconds)
        env.set_parameters({"slowdown": SLOWDOWN}, players=SLOW_PLAYER)
        hindered = rates(env, step, seconds)
        found[name] = even.sum()
        found[f"{name}_fast"] = np.delete(even, SLOW_PLAYER).sum()
        found[f"{name}_fast_hindered"] = np.delete(hindered, SLOW_PLAYER).sum()
        found[f"{name}_slow"] = hindered[SLOW_PLAYER]
    return found


def report(rounds):
    def median(case):
        return statistics.median(found[case] for found in rounds)

    print(f"Medians of {len(rounds)} rounds, with the range of each ratio")
    for label, case, baseline in RATIOS:
        ratios = [found[case] / found[baseline] for found in rounds]
        print(
            f"{label}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}); "
            f"{median(case):.0f} against {median(baseline):.0f} decisions/s"
        )
    print(f"The pool's slow player: {median('pool_slow'):.1f} decisions/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each case in each round")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    with ExitStack() as stack:
        build = ugb.mock.write_build(Sleepy(), stack.enter_context(tempfile.TemporaryDirectory()))
        single = stack.enter_context(ugb.make_vec(build))
        envs = stack.enter_context(ugb.make_vec(build, players=PLAYERS))
        pool = stack.enter_context(ugb.make_pool(build, players=PLAYERS))
        single.reset()
        envs.reset()
        seconds = arguments.seconds
        report([measure_round(single, envs, pool, seconds) for _ in range(arguments.rounds)])


if __name__ == "__main__":
    main()
