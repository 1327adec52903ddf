"""Train with Stable-Baselines3's PPO, and save the model and a learning curve.

python examples/train_sb3.py                                    # a mock scene, without Unity
python examples/train_sb3.py --build mock:grid --steps 12000    # a camera and action masks
python examples/train_sb3.py --build builds/MyGame --players 4 --steps 1000000
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from matplotlib.figure import Figure
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import unity_gym_bridge as ugb
from unity_gym_bridge.integrations import sb3

BATCH_SIZE = 128  # roughly, as it holds whole steps of all rows

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--build", default="mock:ball", help='a path, "editor" or "mock:NAME"')
parser.add_argument("--behavior", help="which one to train, if the scene has several")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=16_000)
parser.add_argument("--players", type=int, default=1, help="copies of the build")
parser.add_argument("--out", type=Path, default=Path("runs/sb3"), help="a folder for the results")
args = parser.parse_args()
torch.set_num_threads(1)  # leaves the other cores to Unity


class Progress(BaseCallback):
    """Prints and keeps the mean return of the last 100 episodes."""

    def __init__(self):
        super().__init__()
        self.curve = {}

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if returns := [episode["r"] for episode in self.model.ep_info_buffer]:
            self.curve[self.num_timesteps] = np.mean(returns)
            print(f"{self.num_timesteps:>9,} steps: return {np.mean(returns):.3f}", flush=True)


try:
    env = sb3.make(args.build, behavior=args.behavior, players=args.players, seed=args.seed)
except (ugb.UnityError, ValueError) as error:
    sys.exit(str(error))

with env:
    if isinstance(env.observation_space, spaces.Dict):
        policy = "MultiInputPolicy"  # a CNN for each camera
    else:
        policy = "CnnPolicy" if env.observation_space.dtype == np.uint8 else "MlpPolicy"
    algorithm = MaskablePPO if env.has_attr("action_masks") else PPO
    print(f"{algorithm.__name__} with {policy} on {env.num_envs} agents of {env.behavior}")
    steps_per_batch = max(BATCH_SIZE // env.num_envs, 4)
    model = algorithm(
        policy,
        env,
        n_steps=4 * steps_per_batch,
        batch_size=steps_per_batch * env.num_envs,
        n_epochs=4 if policy == "CnnPolicy" else 10,
        learning_rate=1e-3 if policy == "CnnPolicy" else 2e-3,
        gamma=0.9,  # mock episodes are short; most games want 0.99
        gae_lambda=0.8,
        ent_coef=0.01,
        seed=args.seed,
        tensorboard_log=str(args.out),
    )
    sb3.exact(model)  # in case agents decide at different times
    progress = Progress()
    model.learn(args.steps, callback=[progress, sb3.StatsCallback()])

model.save(args.out / "model.zip")
figure = Figure(layout="constrained")
axes = figure.subplots()
axes.plot(list(progress.curve), list(progress.curve.values()))
axes.set(title=env.behavior, xlabel="steps", ylabel="mean return of the last 100 episodes")
figure.savefig(args.out / "learning_curve.png")
print(f"Saved model.zip, learning_curve.png and TensorBoard's log in {args.out}")

flat = isinstance(env.action_space, spaces.Box)  # sb3.make turns hybrid actions into a Box
options = {"behavior": env.behavior, "seed": args.seed + args.players, "flatten_actions": flat}
print(ugb.evaluate(args.build, sb3.as_policy(model), **options))
