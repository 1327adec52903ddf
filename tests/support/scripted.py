"""A player that sends exactly the messages that a test lists, and keeps the answers."""

import io
import time

import numpy as np
from PIL import Image

from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire
from unity_gym_bridge.runtime.builds import Build
from unity_gym_bridge.transport.base import Transport

A = "A?team=0"


def floats(values, name=""):
    values = np.asarray(values, np.float32)
    data = wire.FloatData(data=values.ravel().tolist())
    return wire.Observation(shape=values.shape, float_data=data, name=name)


def png(pixels, shape, name="camera", mapping=()):
    """`pixels` is uint8 (height, width, 3k), and is sent as k files."""
    data = io.BytesIO()
    for start in range(0, pixels.shape[2], 3):
        file = io.BytesIO()
        Image.fromarray(pixels[..., start : start + 3].copy()).save(file, "PNG")
        data.write(file.getvalue())
    return wire.Observation(
        shape=shape,
        compression_type=1,
        compressed_data=data.getvalue(),
        compressed_channel_mapping=mapping,
        name=name,
    )


def ask(agent, obs=None, reward=0.0, **fields):
    """A decision entry. `obs` is a list of numbers or of Observations; by default, the id."""
    obs = [agent] if obs is None else obs
    sensors = obs if obs and isinstance(obs[0], wire.Observation) else [floats(obs)]
    return wire.AgentInfo(id=agent, reward=reward, observations=sensors, **fields)


def end(agent, obs=None, reward=0.0, limit=False, **fields):
    return ask(agent, obs, reward, done=True, max_step_reached=limit, **fields)


class Script(Build):
    """Each message is a list of entries of behavior A, a dict of lists by behavior, or bytes."""

    def __init__(self, *messages, continuous=1, branches=(), package="2.3.0", editor=False):
        self.players = []

        def launch(index):
            self.players.append(_Player(messages, continuous, branches, package))
            return self.players[-1]

        super().__init__(launch, started_by_user=editor)

    @property
    def answers(self):
        """The newest player's answers to the listed messages."""
        return [
            m.unity_input.rl_input for m in self.players[-1].heard[2:] if m.header.status == 200
        ]

    def actions(self, answer=-1, behavior=A):
        sent = self.answers[answer].agent_actions
        entries = sent[behavior].value if behavior in sent else []
        return [[*entry.continuous_actions, *entry.discrete_actions] for entry in entries]


class _Player(Transport):
    def __init__(self, messages, continuous, branches, package):
        self.heard, self.closed = [], False
        self._spec = wire.ActionSpec(
            num_continuous_actions=continuous,
            num_discrete_actions=len(branches),
            discrete_branch_sizes=branches,
        )
        self._known = set()
        hello = wire.InitializationOutput(communication_version="1.5.0", package_version=package)
        self._queue = [_wrap(rl_initialization_output=hello), _wrap(), *map(self._encode, messages)]
        self._sent = 0

    def receive(self, timeout):
        if self._sent == len(self.heard) < len(self._queue):
            self._sent += 1
            return self._queue[self._sent - 1]
        time.sleep(min(timeout, 0.01))
        return None

    def send(self, message):
        self.heard.append(wire.UnityMessage.FromString(message))

    def close(self, grace_seconds=0.0):
        self.closed = True

    def _encode(self, message):
        if isinstance(message, bytes):
            return message
        message = message if isinstance(message, dict) else {A: message}
        brains = [
            wire.BrainParameters(brain_name=name, action_spec=self._spec)
            for name, entries in message.items()
            if entries and name not in self._known
        ]
        self._known.update(brain.brain_name for brain in brains)
        infos = {name: wire.AgentInfoList(value=entries) for name, entries in message.items()}
        return _wrap(
            rl_output=wire.RLOutput(agent_infos=infos),
            rl_initialization_output=wire.InitializationOutput(brain_parameters=brains),
        )


def _wrap(**output):
    message = wire.UnityMessage(header=wire.Header(status=200))
    if output:
        message.unity_output.CopyFrom(wire.UnityOutput(**output))
    return message.SerializeToString()
