"""Tabular Q-learning through the four-value API of the old gym. Needs the [gym] extra."""

import argparse
from collections import defaultdict

import numpy as np

import unity_gym_bridge as ugb
from unity_gym_bridge.integrations import gym

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--build", default="mock:line", help="one vector sensor, one discrete branch")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--episodes", type=int, default=300)
args = parser.parse_args()

rng = np.random.default_rng(args.seed)
with gym.make(args.build, api="0.21", seed=args.seed) as env:
    if not hasattr(env.action_space, "n") or len(env.observation_space.shape or ()) != 1:
        parser.error("this example needs a build with one vector sensor and one discrete branch")
    table = defaultdict(lambda: np.zeros(env.action_space.n))

    def values(obs):
        return table[tuple(obs.round(1).tolist())]

    for episode in range(1, args.episodes + 1):
        obs, done, earned = env.reset(), False, 0.0
        while not done:
            explore = rng.random() < 0.2
            action = rng.integers(env.action_space.n) if explore else values(obs).argmax()
            following, reward, done, info = env.step(action)
            goes_on = not done or info["TimeLimit.truncated"]
            target = reward + 0.95 * goes_on * values(following).max()
            values(obs)[action] += 0.5 * (target - values(obs)[action])
            obs, earned = following, earned + reward
        if episode % 50 == 0:
            print(f"Episode {episode}: return {earned:.2f}")

print(ugb.evaluate(args.build, lambda obs, mask: [values(o).argmax() for o in obs], seed=args.seed))
