"""PPO with an LSTM, whose state the collector keeps per agent. It needs PyTorch and matplotlib.

python examples/recurrent_ppo.py                # a mock scene whose cue shows only at the start
python examples/recurrent_ppo.py --no-memory    # the control, which must fail
python examples/recurrent_ppo.py --build builds/MyGame --players 4 --steps 1000000

Each fragment carries the memory that its first step was given, so an update replays the LSTM from
there. Gradients reach back --fragment steps at most: make it longer than what must be remembered.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from matplotlib.figure import Figure
from torch import nn
from torch.distributions import Categorical
from torch.nn.utils.rnn import pad_sequence

import unity_gym_bridge as ugb


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", default="mock:cue", help='a path, "editor" or "mock:NAME"')
    parser.add_argument("--behavior", help="which one to train, if the scene has several")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--players", type=int, default=1, help="copies of the build")
    parser.add_argument("--rollout", type=int, default=512, help="steps an update, over all agents")
    parser.add_argument("--fragment", type=int, default=32, help="the longest sequence to train on")
    parser.add_argument("--hidden", type=int, default=32, help="the LSTM's size")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=5e-3)
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--gae-lambda", type=float, default=0.9)
    parser.add_argument("--clip", type=float, default=0.2)
    parser.add_argument("--entropy", type=float, default=0.01)
    parser.add_argument("--no-memory", action="store_true", help="forget everything at each step")
    parser.add_argument("--curve", type=Path, default=Path("runs/recurrent_ppo.png"))
    return parser.parse_args()


class Agent(nn.Module):
    """One agent's memory is the LSTM's hidden and cell states, shaped (2, hidden)."""

    def __init__(self, inputs, actions, hidden, remembers):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(2), nn.Linear(inputs, hidden), nn.Tanh())
        self.lstm = nn.LSTMCell(hidden, hidden)
        self.actor, self.critic = nn.Linear(hidden, actions), nn.Linear(hidden, 1)
        with torch.no_grad():
            self.lstm.bias_hh[hidden : 2 * hidden] = 2  # the forget gates start by keeping
        self.blank, self.remembers = np.zeros((2, hidden), np.float32), remembers

    def forward(self, obs, mask, memory):
        """From (sequences, time, ...) to the actions' distribution, values and the last memory."""
        state, outputs = torch.as_tensor(memory).unbind(1), []
        for x in self.encoder(torch.as_tensor(obs)).unbind(1):
            state = self.lstm(x, state if self.remembers else None)
            outputs.append(state[0])
        outputs = torch.stack(outputs, 1)
        logits = self.actor(outputs).masked_fill(torch.as_tensor(mask) == 0, -1e8)
        return Categorical(logits=logits), self.critic(outputs)[..., 0], torch.stack(state, 1)

    @torch.no_grad()
    def explore(self, obs, mask, memory, previous_action):
        """The collector's policy. It is handed back each agent's memory, blank after an end."""
        distribution, _, memory = self(obs[:, None], mask[:, None], memory)
        action = distribution.sample()
        extras = {"log_prob": distribution.log_prob(action)[:, 0].numpy()}
        return ugb.PolicyOutput(action[:, 0].numpy(), extras, memory.numpy())


class Greedy:
    """The trained agent as `evaluate` and `others=` take it, keeping its own memory by slot."""

    def __init__(self, agent):
        self.agent, self.memories = agent, {}

    @torch.no_grad()
    def act(self, obs, mask, slots, first):
        self.memories.update(dict.fromkeys(slots[first], self.agent.blank))
        memory = np.stack([self.memories[slot] for slot in slots])
        distribution, _, memory = self.agent(obs[:, None], mask[:, None], memory)
        self.memories.update(zip(slots, memory.numpy(), strict=True))
        return distribution.mode[:, 0].numpy()


def padded(sequences):
    return pad_sequence([torch.as_tensor(values) for values in sequences], batch_first=True)


def advantages(fragment, values, gamma, gae_lambda):
    """GAE. `values` has one for the last observation too, which counts unless it is terminal."""
    n = len(fragment)
    result, advantage = np.zeros(n, np.float32), 0.0
    next_value = 0.0 if fragment.terminated else values[n]
    for t in reversed(range(n)):
        advantage = fragment.rewards[t] + gamma * (next_value + gae_lambda * advantage) - values[t]
        result[t], next_value = advantage, values[t]
    return result


def update(agent, optimizer, fragments, args):
    obs, mask = padded(f.observations for f in fragments), padded(f.action_masks for f in fragments)
    memory = np.stack([f.memory for f in fragments])
    action = padded(f.actions for f in fragments)
    real = padded(np.ones(len(f), bool) for f in fragments)  # false for padding
    old_log_prob = padded(f.extras["log_prob"] for f in fragments)[real]
    with torch.no_grad():
        old_values = agent(obs, mask, memory)[1]
    advantage = padded(
        advantages(fragment, values, args.gamma, args.gae_lambda)
        for fragment, values in zip(fragments, old_values.numpy(), strict=True)
    )[real]
    target = advantage + old_values[:, :-1][real]
    advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    for _ in range(args.epochs):
        distribution, values, _ = agent(obs[:, :-1], mask[:, :-1], memory)
        ratio = (distribution.log_prob(action)[real] - old_log_prob).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(1 - args.clip, 1 + args.clip) * advantage)
        value_error = (values[real] - target) ** 2
        loss = (0.5 * value_error - gain - args.entropy * distribution.entropy()[real]).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        optimizer.step()


def sizes(pool):
    """The numbers of inputs and actions, if the build suits this example."""
    if len(pool.behaviors) > 1:
        sys.exit(f"This example trains one behavior. Pass --behavior: {pool.behaviors}.")
    seen, actions = pool.observation_space(pool.behaviors[0]), pool.action_space(pool.behaviors[0])
    if not isinstance(actions, spaces.Discrete):
        sys.exit(f"This example needs discrete actions, not {actions}. Try ppo.py.")
    if not isinstance(seen, spaces.Box) or seen.dtype != np.float32:
        sys.exit(f"This example needs vector observations, not {seen}. Try ppo.py.")
    return spaces.flatdim(seen), int(actions.n)


def save_curve(curve, path):
    figure = Figure(layout="constrained")
    figure.add_subplot(xlabel="steps", ylabel="mean return").plot(list(curve), list(curve.values()))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    print(f"saved {path}")


def main():
    args = parse_args()
    torch.set_num_threads(1)  # leaves the other cores to Unity
    torch.manual_seed(args.seed)
    options = {"behavior": args.behavior, "flatten_actions": True}
    try:
        pool = ugb.make_pool(args.build, players=args.players, seed=args.seed, **options)
    except (ugb.UnityError, ValueError) as error:
        sys.exit(str(error))
    with pool:
        agent = Agent(*sizes(pool), args.hidden, remembers=not args.no_memory)
        optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5)
        collector = ugb.Collector(pool, agent.explore, max_length=args.fragment, memory=agent.blank)
        total, curve = 0, {}
        while total < args.steps:
            fragments = collector.collect(steps=args.rollout)
            sizes(pool)  # again, as a behavior shows only once one of its agents has asked
            update(agent, optimizer, fragments, args)
            total += sum(map(len, fragments))
            if returns := [f.episode_return for f in fragments if f.done]:
                curve[total] = np.mean(returns)
                print(f"{total:>9,} steps: return {curve[total]:.3f}", flush=True)
    save_curve(curve, args.curve)
    seed = args.seed + args.players
    print(ugb.evaluate(args.build, Greedy(agent), episodes=400, seed=seed, **options))


if __name__ == "__main__":
    main()
