"""Turn checked actions into Unity's action records."""

from __future__ import annotations

import numpy as np

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arrays import BoolArray
from unity_gym_bridge.protocol.generated.mlagents_wire_pb2 import AgentActionList


def encode_actions(actions: Actions, target: AgentActionList) -> None:
    """Append one record per row. Each has the fields of both eras, as mlagents-envs sends them."""
    add = target.value.add
    rows = zip(actions.continuous.tolist(), actions.discrete.tolist(), strict=True)
    for continuous, discrete in rows:
        add(
            vector_actions=continuous + discrete,
            continuous_actions=continuous,
            discrete_actions=discrete,
        )


def pad_terminals(actions: Actions, done: BoolArray) -> Actions:
    """Spread the rows over the entries that are not `done`, with zeros for the others."""
    padded = Actions(
        np.zeros((len(done), actions.continuous.shape[1]), np.float32),
        np.zeros((len(done), actions.discrete.shape[1]), np.int32),
    )
    padded.continuous[~done] = actions.continuous
    padded.discrete[~done] = actions.discrete
    return padded
