"""script.py LIBRARY TASK BUILD: a user's script, which prints as JSON everything that it sees.

Only the imports depend on LIBRARY: "new" and "old" are mlagents-envs 1.1.0 and 0.15.1, and any
other word is the module to use in their place.
"""

import enum
import importlib
import inspect
import json
import sys
from types import SimpleNamespace

import numpy as np

COMMON = (
    "environment base_env exception side_channel.side_channel side_channel.incoming_message "
    "side_channel.outgoing_message side_channel.engine_configuration_channel "
    "side_channel.float_properties_channel side_channel.raw_bytes_channel"
)
NEWER = " side_channel.environment_parameters_channel side_channel.stats_side_channel"


def load(library):
    if library not in ("new", "old"):
        return importlib.import_module(library)
    names = [f"mlagents_envs.{name}" for name in (COMMON + NEWER * (library == "new")).split()]
    if library == "new":
        from mlagents_envs.registry import default_registry

        default_registry.clear()  # or importing the wrapper fetches a list of games
    names.append("mlagents_envs.envs.unity_gym_env" if library == "new" else "gym_unity.envs")
    modules = map(importlib.import_module, names)
    return SimpleNamespace(
        **{
            name: value
            for module in modules
            for name, value in vars(module).items()
            if inspect.isclass(value) and value.__module__ == module.__name__ and name[0] != "_"
        }
    )


def plain(value):
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "shape": value.shape, "data": value.ravel().tolist()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, enum.Enum):
        return value.value
    raise TypeError(value)


def failure(call, *args):
    try:
        call(*args)
    except Exception as error:
        return type(error).__name__
    return "no error"


def batch(steps, *fields):
    rows = [steps[agent_id] for agent_id in steps]
    return [[getattr(steps, field) for field in fields], list(steps.group_id), rows]


def new_environment(api, build):
    parameters, stats = api.EnvironmentParametersChannel(), api.StatsSideChannel()
    parameters.set_float_parameter("bonus", 0.5)
    env = api.UnityEnvironment(build, seed=3, no_graphics=True, side_channels=[parameters, stats])
    yield len(env.behavior_specs), env.academy_capabilities.hybridActions
    for step in range(25):
        env.reset() if step == 18 else env.step()
        for name, spec in sorted(env.behavior_specs.items()):
            decisions, terminals = env.get_steps(name)
            yield name, spec, str(spec.action_spec), api.DecisionSteps.empty(spec).obs
            yield batch(decisions, "obs", "reward", "agent_id", "action_mask", "group_reward")
            yield batch(terminals, "obs", "reward", "agent_id", "interrupted", "group_reward")
            if step % 3 == 0:
                env.set_actions(name, spec.action_spec.random_action(len(decisions)))
            if step % 2 == 0 and len(decisions):
                action = spec.action_spec.random_action(1)
                env.set_action_for_agent(name, decisions.agent_id[-1], action)
    yield dict(stats.get_and_reset_stats())
    yield failure(env.get_steps, "Nobody"), failure(decisions.__getitem__, 999)
    yield failure(env.set_actions, name, spec.action_spec.empty_action(99))
    yield failure(env.set_action_for_agent, name, 999, spec.action_spec.empty_action(1))
    yield failure(api.EngineConfigurationChannel().set_configuration_parameters, 80)
    env.close()
    yield failure(env.reset), failure(api.UnityEnvironment, None, 1)


def old_environment(api, build):
    properties, engine = api.FloatPropertiesChannel(), api.EngineConfigurationChannel()
    properties.set_property("bonus", 0.5)
    engine.set_configuration(api.EngineConfig.default_config())
    env = api.UnityEnvironment(build, seed=3, side_channels=[properties, engine])
    for step in range(25):
        env.reset() if step == 18 else env.step()
        for name in sorted(env.get_agent_groups()):
            spec, result = env.get_agent_group_spec(name), env.get_step_result(name)
            yield name, spec, spec.action_size, spec.create_empty_action(2)
            yield result.obs, result.reward, result.done, result.max_step, result.agent_id
            live = result.agent_id[~result.done]
            yield [result.get_agent_step_result(agent_id) for agent_id in live]
            if step % 3 == 0:
                env.set_actions(name, np.random.uniform(0, 2, (len(result.done), spec.action_size)))
            if step % 2 == 0 and len(live):
                env.set_action_for_agent(name, live[-1], np.random.uniform(0, 2, spec.action_size))
    yield failure(env.get_step_result, "Nobody"), failure(result.get_agent_step_result, 999)
    yield failure(env.set_actions, name, spec.create_empty_action(99))
    env.close()


def new_gym(api, build):
    env = api.UnityToGymWrapper(api.UnityEnvironment(build, seed=3), True, True, True)
    yield env.action_space.n, [(part.shape, str(part.dtype)) for part in env.observation_space]
    yield env.reset()
    for _ in range(40):
        obs, reward, done, info = env.step(np.random.randint(env.action_space.n))
        yield obs, reward, done, info["step"].agent_id, env.render()
        if done:
            yield failure(env.step, 0), env.reset()
    env.close()


def old_gym(api, build):
    env = api.UnityEnv(build, multiagent=True)
    yield env.number_agents, env.action_space.shape, env.observation_space.shape, env.reset()
    done = [False] * env.number_agents
    for _ in range(40):
        # gym_unity replaces each new episode's first action with zeros.
        obs, reward, done, info = env.step([np.random.uniform(-1, 1, 2) * (not d) for d in done])
        yield obs, reward, done, info["batched_step_result"].agent_id
    yield failure(env.step, [])
    env.close()


def describe(cls):
    """The parameters and defaults of each public method that the class's own library defines."""
    found = {}
    for name, member in inspect.getmembers(cls):
        owners = [base.__module__.split(".")[0] for base in cls.__mro__ if name in vars(base)]
        is_own = owners[:1] in (["mlagents_envs"], ["gym_unity"], ["unity_gym_bridge"])
        if is_own and (name == "__init__" or name[0] != "_"):
            parameters = inspect.signature(member).parameters if inspect.isfunction(member) else {}
            # A timing decorator hides the parameters of upstream's step().
            named = [p for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
            found[name] = [[p.name, repr(p.default)] for p in named]
    return found


def signatures(api, build):
    yield {name: describe(cls) for name, cls in vars(api).items()}


def run(library, task, build):
    np.random.seed(0)
    return json.dumps(list(globals()[task](load(library), build)), default=plain)


if __name__ == "__main__":
    print(run(*sys.argv[1:]))
