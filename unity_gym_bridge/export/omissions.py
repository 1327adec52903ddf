"""Warns of what a model may have been trained with, but the file will not hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from unity_gym_bridge.core.errors import warn
from unity_gym_bridge.export.guard import makes_masks
from unity_gym_bridge.export.stages import Normalize, Stage, by_key


def warn_of_omissions(model: Any, layers: list[Any], stages: list[Stage]) -> None:
    """`layers` are those of the given env and the model's own, and `stages` go into the file."""
    for name in sorted({type(layer).__name__ for layer in layers if makes_masks(layer)}):
        warn(
            f"{name} has its own action_masks(), but the file obeys only Unity's masks. Unless it "
            "just passes those on, write its rules in the agent's WriteDiscreteActionMask."
        )
    for stage in stages:
        if isinstance(stage, Normalize) and stage.is_unused():
            warn(
                f"This {type(stage.wrapper).__name__} has seen no observation, so the file gets "
                "none of the training's statistics. Pass the one that was trained with, or load "
                "its statistics first."
            )
    has_normalizer = any("norm_obs" in vars(layer) for layer in layers)
    if not has_normalizer and _may_have_lost_normalizer(model):
        warn(
            "This model was loaded from a file, and may have been trained under VecNormalize, "
            "whose statistics are saved apart. If it normalized observations, Unity will act "
            "differently: export again with VecNormalize.load(path, env) as the env."
        )


def _may_have_lost_normalizer(model: Any) -> bool:
    """SB3 saves its last observation, and under VecNormalize the original too.

    Off-policy algorithms always save an original, which without one is that of the step before.
    """
    original, last = (getattr(model, name, None) for name in ("_last_original_obs", "_last_obs"))
    if original is None or (last is not None and model.env is not None):  # trained in this env
        return False
    if last is None or not hasattr(model, "replay_buffer"):  # load(env=) forgets the last
        return True
    pairs = [(before, by_key(last)[key]) for key, before in by_key(original).items()]
    if all(np.array_equal(*pair) for pair in pairs):
        return False
    # Normalizing keeps the order of the agents in each value, which a step seldom does.
    ranked = (np.take_along_axis(after, before.argsort(0), 0) for before, after in pairs)
    return all((values[1:] >= values[:-1]).all() for values in ranked)
