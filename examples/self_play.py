"""Learn a two-team board game by playing against snapshots of yourself, with a table of Q values.

python examples/self_play.py                          # mock tic-tac-toe, without Unity
python examples/self_play.py --build builds/MyGame    # your own, if it has few distinct positions
"""

import argparse
import sys
from collections import defaultdict

import numpy as np

import unity_gym_bridge as ugb

TEST_GAMES = 300
EXPLORATION = 0.2
RIVAL_EXPLORATION = 0.6  # a rival that always plays its best shows too few positions
LEARNING_RATE = 0.3

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--build", default="mock:tictactoe", help='a path, "editor" or "mock:NAME"')
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--snapshots", type=int, default=5)
parser.add_argument("--games", type=int, default=1500, help="against each snapshot")
args = parser.parse_args()

# One table plays both sides, so they must see and act alike.
try:
    teams = ugb.inspect(args.build, seed=args.seed, steps=50).behaviors
except (ugb.UnityError, ValueError) as error:
    sys.exit(str(error))
learner, spec = min(teams.items())
if len(teams) != 2 or any(other != spec for other in teams.values()):
    sys.exit(f"Self-play needs two teams with the same spaces. {args.build} has {list(teams)}.")
if spec.actions.continuous_size or len(spec.actions.discrete_branches) != 1:
    sys.exit(f"A table needs one branch of discrete actions. {args.build} has {spec.actions}.")
if len(spec.sensors) != 1:
    sys.exit(f"This example reads one sensor. {args.build} has {len(spec.sensors)}.")

rng = np.random.default_rng(args.seed)
unseen = np.zeros(spec.actions.discrete_branches)
table = defaultdict(unseen.copy)  # the value of each action, by observation


def choose(values, obs, mask, exploration):
    allowed = np.flatnonzero(mask)
    if rng.random() >= exploration:
        scores = values.get(obs.tobytes(), unseen)[allowed]
        allowed = allowed[scores == scores.max()]
    return allowed[rng.integers(len(allowed))]


def snapshot(exploration):
    """A frozen copy of the table, as the batched policy that `others` takes."""
    frozen = {key: values.copy() for key, values in table.items()}
    return lambda obs, mask: [
        choose(frozen, *row, exploration) for row in zip(obs, mask, strict=True)
    ]


def play(env, learn):
    """Play one game, and return what it paid. The other team moves inside `env.step`."""
    obs, info = env.reset()
    moves, done = [], False
    while not done:
        seen, mask = obs, info["action_mask"]
        action = choose(table, seen, mask, EXPLORATION if learn else 0)
        obs, reward, terminated, truncated, info = env.step(action)
        moves.append((seen.tobytes(), mask, action, reward))
        done = terminated or truncated
    if learn:
        future = 0 if terminated else table[obs.tobytes()].max()
        for key, mask, action, reward in reversed(moves):
            table[key][action] += LEARNING_RATE * (reward + future - table[key][action])
            future = table[key][mask > 0].max()
    return sum(reward for *_, reward in moves)


random_player = snapshot(exploration=1)
with ugb.make(args.build, seed=args.seed, behavior=learner, others=random_player) as env:
    for generation in range(args.snapshots + 1):
        if generation:
            env.set_others(snapshot(RIVAL_EXPLORATION))  # this line is the self-play
            for _ in range(args.games):
                play(env, learn=True)
        env.set_others(random_player)
        score = np.mean([play(env, learn=False) for _ in range(TEST_GAMES)])
        print(f"After {generation * args.games} games: {score:+.2f} against random", flush=True)
