"""Turn checked actions into Unity's action records."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arrays import Array, BoolArray
from unity_gym_bridge.protocol.generated.mlagents_wire_pb2 import AgentAction, AgentActionList

_FLOAT = np.dtype("<f4")


def encode_actions(actions: Actions) -> bytes:
    """A serialized `AgentActionList`, with both old and new fields, as mlagents-envs sends it.

    Choices below 128 take one byte each. All records then have the same length, so a blank one is
    repeated and the values are written into its columns.
    """
    continuous, discrete = actions
    (n, floats), choices = continuous.shape, discrete.shape[1]
    if not n or (choices and np.count_nonzero(discrete >> 7)):
        return _encode_rows(actions)
    blank, joined_at, continuous_at = _blank_record(floats, choices)
    data, stride = bytearray(blank) * n, len(blank)
    joined: Array = np.ndarray((n, floats + choices), _FLOAT, data, joined_at, (stride, 4))
    if floats:
        joined[:, :floats] = continuous
        np.ndarray((n, floats), _FLOAT, data, continuous_at, (stride, 4))[...] = continuous
    if choices:
        joined[:, floats:] = discrete
        np.ndarray((n, choices), np.uint8, data, stride - choices, (stride, 1))[...] = discrete
    return bytes(data)


@lru_cache(maxsize=64)
def _blank_record(floats: int, choices: int) -> tuple[bytes, int, int]:
    """A list of one record of zeros, and where its `vector_actions` and continuous ones begin."""
    blank = _encode_rows(
        Actions(np.zeros((1, floats), np.float32), np.zeros((1, choices), np.int32))
    )
    continuous_end = len(blank) - AgentAction(discrete_actions=[0] * choices).ByteSize()
    joined_end = continuous_end - AgentAction(continuous_actions=[0] * floats).ByteSize()
    return blank, joined_end - 4 * (floats + choices), continuous_end - 4 * floats


def _encode_rows(actions: Actions) -> bytes:
    target = AgentActionList()
    add = target.value.add
    rows = zip(actions.continuous.tolist(), actions.discrete.tolist(), strict=True)
    for continuous, discrete in rows:
        add(
            vector_actions=continuous + discrete,
            continuous_actions=continuous,
            discrete_actions=discrete,
        )
    return target.SerializeToString()


def pad_terminals(actions: Actions, done: BoolArray) -> Actions:
    """Insert a row of zeros for each `done` entry, as protocols before 0.16.0 expect."""
    padded = Actions(
        np.zeros((len(done), actions.continuous.shape[1]), np.float32),
        np.zeros((len(done), actions.discrete.shape[1]), np.int32),
    )
    padded.continuous[~done] = actions.continuous
    padded.discrete[~done] = actions.discrete
    return padded
