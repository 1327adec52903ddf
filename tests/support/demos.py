"""Writes `.demo` files as Unity's recorder does."""

from pathlib import Path

import unity_gym_bridge as ugb
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire


def delimited(message):
    data, prefix = message.SerializeToString(), b""
    length = len(data)
    while length > 127:
        prefix, length = prefix + bytes([length & 127 | 128]), length >> 7
    return prefix + bytes([length]) + data


def record(obs, continuous=(), discrete=(), name="", **info):
    sensor = wire.Observation(shape=[len(obs)], float_data=wire.FloatData(data=obs), name=name)
    return wire.AgentInfoActionPair(
        agent_info=wire.AgentInfo(observations=[sensor], **info),
        action_info=wire.AgentAction(continuous_actions=continuous, discrete_actions=discrete),
    )


def write_demo(path, records, size=0, branches=(), behavior="A?team=0", closed=True, version=1):
    meta = wire.DemonstrationMeta(
        api_version=version, demonstration_name="Expert", number_steps=len(records) * closed
    )
    actions = wire.ActionSpec(
        num_continuous_actions=size,
        num_discrete_actions=len(branches),
        discrete_branch_sizes=branches,
    )
    brain = wire.BrainParameters(brain_name=behavior, action_spec=actions)
    body = b"".join(map(delimited, [brain, *records]))
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(delimited(meta).ljust(33, b"\0") + body + meta.SerializeToString() * closed)
    return path


def write_expert_demo(path, episodes=5):
    """Record the expert of "mock:ball"."""
    expert, records = ugb.mock.load("ball").expert, []
    with ugb.make("mock:ball", seed=0, others=expert) as env:
        for episode in range(episodes):
            obs, _ = env.reset()
            records.append(record(obs, [0, 0], name="ball", id=episode))
            done = False
            while not done:
                action = expert(obs[None])[0]
                obs, reward, terminated, truncated, _ = env.step(action)
                done = terminated or truncated
                end = {"done": done, "max_step_reached": truncated}
                records.append(record(obs, action, name="ball", id=episode, reward=reward, **end))
        return write_demo(path, records, size=2, behavior=env.behavior)
