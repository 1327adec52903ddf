"""Wrappers for the envs of this package."""

from unity_gym_bridge.envs.episode_statistics import RecordEpisodeStatistics
from unity_gym_bridge.envs.frame_stack import FrameStackObservation
from unity_gym_bridge.envs.hierarchy import Hierarchy, VectorHierarchy
from unity_gym_bridge.envs.tensors import NumpyToTorch
from unity_gym_bridge.envs.wrappers import (
    FlattenObservation,
    NormalizeObservation,
    TransformObservation,
)

__all__ = [
    "FlattenObservation",
    "FrameStackObservation",
    "Hierarchy",
    "NormalizeObservation",
    "NumpyToTorch",
    "RecordEpisodeStatistics",
    "TransformObservation",
    "VectorHierarchy",
]
