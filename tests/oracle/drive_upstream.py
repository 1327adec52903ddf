"""drive_upstream.py BUILD OUTPUT: play the plan on stdin with mlagents-envs, and save what it saw.

This runs under an oracle's Python, so it imports nothing of the bridge. The plan has a seed,
parameters and steps: null for a reset, or else each behavior's [continuous, discrete] rows.
"""

import json
import sys
from pathlib import Path

import mlagents_envs
import numpy as np
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel


class Modern:
    def __init__(self, build, plan):
        from mlagents_envs.side_channel import environment_parameters_channel, stats_side_channel

        parameters = environment_parameters_channel.EnvironmentParametersChannel()
        for name, value in plan["parameters"].items():
            parameters.set_float_parameter(name, value)
        self.stats = stats_side_channel.StatsSideChannel()
        channels = [parameters, self.stats, engine()]
        self.env = UnityEnvironment(build, seed=plan["seed"], side_channels=channels)

    def set_actions(self, name, continuous, discrete):
        from mlagents_envs.base_env import ActionTuple

        self.env.set_actions(name, ActionTuple(continuous, discrete))

    def behaviors(self):
        for name in self.env.behavior_specs:
            live, done = self.env.get_steps(name)
            yield name, self.columns(live), self.columns(done), live.action_mask, done.interrupted

    def columns(self, steps):
        return {
            "id": steps.agent_id,
            "obs": [np.moveaxis(obs, 1, 3) if obs.ndim == 4 else obs for obs in steps.obs],
            "reward": steps.reward,
            "group": steps.group_id,
            "group_reward": steps.group_reward,
        }

    def pop_stats(self):
        return {
            name: [len(pairs), sum(value for value, _ in pairs), pairs[-1][1].value]
            for name, pairs in self.stats.get_and_reset_stats().items()
        }


class Old:
    def __init__(self, build, plan):
        from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel

        parameters = FloatPropertiesChannel()
        for name, value in plan["parameters"].items():
            parameters.set_property(name, value)
        self.env = UnityEnvironment(build, seed=plan["seed"], side_channels=[parameters, engine()])

    def set_actions(self, name, continuous, discrete):
        given, done = (
            continuous if continuous.size else discrete,
            self.env.get_step_result(name).done,
        )
        padded = np.zeros((len(done), given.shape[1]), given.dtype)
        padded[~done] = given
        self.env.set_actions(name, padded)

    def behaviors(self):
        for name in self.env.get_agent_groups():
            result = self.env.get_step_result(name)
            done = result.done
            masks = result.action_mask and [mask[~done] for mask in result.action_mask]
            live, ended = self.columns(result, ~done), self.columns(result, done)
            yield name, live, ended, masks, result.max_step[done]

    def columns(self, result, rows):
        return {
            "id": result.agent_id[rows],
            "obs": [obs[rows] for obs in result.obs],
            "reward": result.reward[rows],
            "group": np.zeros(rows.sum()),
            "group_reward": np.zeros(rows.sum()),
        }

    def pop_stats(self):
        return {}


def engine():
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(time_scale=20.0)
    return channel


def main(build, output):
    plan = json.load(sys.stdin)
    upstream = (Old if mlagents_envs.__version__.startswith("0.15") else Modern)(build, plan)
    arrays, stats = {}, []
    try:
        for step, actions in enumerate(plan["steps"]):
            for name, (continuous, discrete) in (actions or {}).items():
                upstream.set_actions(name, np.float32(continuous), np.int32(discrete))
            upstream.env.reset() if actions is None else upstream.env.step()
            for name, live, ended, masks, truncated in upstream.behaviors():
                live["mask"], ended["truncated"] = masks or [], truncated
                for kind, columns in ("decisions", live), ("terminals", ended):
                    if len(columns["id"]):
                        arrays[f"{step} {name} {kind}"] = columns
            stats.append(upstream.pop_stats())
    finally:
        upstream.env.close()
    Path(output).write_text(json.dumps([arrays, stats], default=lambda array: array.tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
