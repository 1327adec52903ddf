"""What the options from `tune` gain over the defaults, timed apart from it through `make_vec`."""

import argparse
import os
import statistics

from timing import time_steps

import unity_gym_bridge as ugb


def decisions_per_second(build, seconds, **options):
    with ugb.make_vec(build, **options) as envs:
        envs.reset()
        timing = time_steps(lambda: envs.step(envs.action_space.sample()), seconds)
        return timing.rate * envs.num_envs


def tuned_gain(build, args=("--agents", "1"), pairs=5, seconds=2.0):
    """Tune, and return the options, their median gain, and each pair's (default, tuned) rates."""
    options = ugb.tune(build, args=args).options
    rates = [
        (
            decisions_per_second(build, seconds, args=args),
            decisions_per_second(build, seconds, **options),
        )
        for _ in range(pairs)
    ]
    return options, statistics.median(tuned / default for default, tuned in rates), rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", help="The real player, which plays `ball` with one agent.")
    options, gain, rates = tuned_gain(parser.parse_args().build)
    print(options)
    for default, tuned in rates:
        print(f"{default:6,.0f} -> {tuned:6,.0f} decisions/s ({tuned / default:.2f}x)")
    print(f"Median gain {gain:.2f}x; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
