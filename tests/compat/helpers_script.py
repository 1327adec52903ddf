"""helpers_script.py TASK ARGS: uses the helpers of `mlagents_envs`, and prints JSON.

It runs unedited under mlagents-envs 1.1.0 and under `python -m unity_gym_bridge.compat`.
"""

import contextlib
import importlib
import io
import json
import pickle
import pkgutil
import sys
import threading
import time
import uuid
import zlib
from pathlib import Path

import mlagents_envs
import numpy as np
from google.protobuf.internal.decoder import _DecodeVarint32
from mlagents_envs import rpc_utils, timers
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto


def timing():
    now = [1000.0]
    time.perf_counter = time.time = lambda: now[0]

    @timers.timed
    def work(seconds):
        now[0] += seconds
        timers.set_gauge("seconds", seconds)
        return seconds

    timers.reset_timers()
    yield [work(2), work(1)]
    with contextlib.suppress(KeyError), timers.hierarchical_timer("outer"):
        work(4)
        now[0] += 8
        raise KeyError
    timers.set_gauge("seconds", float("nan"))
    timers.add_metadata("key", "value")
    thread = threading.Thread(target=lambda: (work(0.5), timers.set_gauge("own", 3)))
    yield timers.get_timer_stack_for_thread(thread)
    thread.start()
    thread.join()
    stack = timers.get_timer_stack_for_thread(thread)
    for _ in range(2):
        timers.get_timer_root().merge(pickle.loads(pickle.dumps(stack.root)), "threads")
    timers.get_timer_root().get_child("outer").merge(stack.root, is_parallel=False)
    timers.merge_gauges(stack.gauges)
    for _ in range(2):
        tree = json.loads(json.dumps(timers.get_timer_tree()))
        tree["metadata"].update(python_version="", command_line_arguments="")
        yield tree
        timers.reset_timers()


def logs():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        logging_util = importlib.import_module("mlagents_envs.logging_util")
        early = logging_util.get_logger("early")
        early.info("hidden")
        logging_util.set_log_level(logging_util.INFO)
        early.info("shown")
        logging_util.get_logger("late").info("shown too")
        early.debug("hidden")
        logging_util.set_log_level(logging_util.DEBUG)
        early.debug("with its place")
    yield [line.partition("DEBUG")[2] or line for line in printed.getvalue().splitlines()]


def read(kind, data, position):
    length, start = _DecodeVarint32(data, position)
    return kind.FromString(data[start : start + length]), start + length


def digest(array):
    array = np.ascontiguousarray(array)
    return [str(array.dtype), array.shape, zlib.crc32(array.tobytes())]


def demos(*paths):
    for path in paths:
        data = Path(path).read_bytes()
        meta, _ = read(DemonstrationMetaProto, data, 0)
        brain, position = read(BrainParametersProto, data, 33)
        pairs = []
        for _ in range(meta.number_steps):
            pair, position = read(AgentInfoActionPairProto, data, position)
            pairs.append(pair)
        infos = [pair.agent_info for pair in pairs]
        spec = rpc_utils.behavior_spec_from_proto(brain, infos[0])
        yield spec.action_spec
        yield [(s.name, s.shape, s.observation_type.value) for s in spec.observation_specs]
        for field in ("vector_actions_deprecated", "continuous_actions", "discrete_actions"):
            yield digest([value for pair in pairs for value in getattr(pair.action_info, field)])
        for batch in (infos, infos[:1], []):
            live, ended = rpc_utils.steps_from_proto(batch, spec)
            yield live.action_mask and list(map(digest, live.action_mask))
            yield digest(ended.interrupted)
            for steps in (live, ended):
                yield list(map(int, steps.group_id))
                yield list(map(digest, [*steps.obs, steps.reward, steps.group_reward]))
                yield digest(steps.agent_id)
        for sensor in infos[0].observations:
            if sensor.compressed_data:
                yield digest(rpc_utils.process_pixels(sensor.compressed_data, 3))


def messages(*modules):
    for module in map(importlib.import_module, modules):
        for name, value in sorted(vars(module).items()):
            if isinstance(value, type):
                yield name, sorted((f.number, f.name, f.type) for f in value.DESCRIPTOR.fields)


def channel_manager():
    from mlagents_envs.exception import UnityEnvironmentException
    from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
    from mlagents_envs.side_channel.side_channel_manager import SideChannelManager

    sender, receiver = (RawBytesChannel(uuid.UUID(int=7)) for _ in range(2))
    sender.send_raw_data(b"one")
    sender.send_raw_data(b"two")
    data = SideChannelManager([sender]).generate_side_channel_messages()
    SideChannelManager([receiver]).process_side_channel_message(data)
    yield data.hex(), sender.message_queue
    yield [bytes(message).decode() for message in receiver.get_and_clear_received_messages()]
    for channels, given in ([sender, receiver], b""), ([receiver], data[:-1]):
        try:
            SideChannelManager(channels).process_side_channel_message(given)
        except UnityEnvironmentException:
            yield "refused"


def stay_offline():
    from mlagents_envs.exception import UnityEnvironmentException
    from mlagents_envs.registry import default_registry

    with contextlib.suppress(UnityEnvironmentException):
        default_registry.clear()  # or importing upstream's wrappers fetches a list of games


def pettingzoo(build):
    stay_offline()
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.envs.unity_aec_env import UnityAECEnv
    from mlagents_envs.envs.unity_parallel_env import UnityParallelEnv

    def plain(value):
        return json.loads(json.dumps(value, default=lambda array: array.tolist()))

    env = UnityParallelEnv(UnityEnvironment(build))
    yield plain(env.reset()), env.possible_agents
    yield [str(space) for space in (*env.action_spaces.values(), *env.observation_spaces.values())]
    for step in range(20):
        yield plain([env.step(dict.fromkeys(env.agents, step % 3)), env.agents])
    env.close()
    env = UnityAECEnv(UnityEnvironment(build, worker_id=1))
    env.reset()
    for step, agent in enumerate(env.agent_iter(30)):
        yield plain([agent, env.last(), env.agents, env.rewards, env.dones])
        env.step(None if env.dones[agent] else step % 3)
    env.close()


def public_names():
    stay_offline()
    for found in pkgutil.walk_packages(mlagents_envs.__path__, "mlagents_envs."):
        module = importlib.import_module(found.name)
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == found.name]
        own = [name for name in own if name[0] != "_" and callable(getattr(module, name))]
        yield found.name.partition(".")[2], own


def missing(*paths):
    for path in paths:
        module, name = path.split(":")
        if not hasattr(importlib.import_module(f"mlagents_envs.{module}"), name):
            yield path


if __name__ == "__main__":
    print(json.dumps(list(globals()[sys.argv[1]](*sys.argv[2:]))))
