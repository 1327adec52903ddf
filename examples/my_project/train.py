"""Hill climbing on a linear policy."""

import argparse

import numpy as np

import unity_gym_bridge as ugb


def mean_reward(envs, weights, steps):
    obs, _ = envs.reset()
    total = 0.0
    for _ in range(steps):
        obs, rewards, *_ = envs.step(np.tanh(obs @ weights))
        total += rewards.mean()
    return total / steps


def train(envs, rounds=60, steps=40, seed=0):
    """Return the best weights so far, even if the game crashes."""
    rng = np.random.default_rng(seed)
    shape = (*envs.single_observation_space.shape, *envs.single_action_space.shape)
    weights, best = np.zeros(shape), -np.inf
    try:
        for index in range(rounds):
            envs.set_parameters({"difficulty": index / rounds})
            candidate = weights + rng.normal(size=shape)
            if (reward := mean_reward(envs, candidate, steps)) > best:
                weights, best = candidate, reward
    except ugb.PlayerExitedError as error:
        print(f"Stopped early. {error}")
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="mock:ball")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with ugb.make_vec(args.build, seed=args.seed) as envs:
        print(train(envs, seed=args.seed))
