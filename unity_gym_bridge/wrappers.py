"""Wrappers for the envs of this package."""

from unity_gym_bridge.envs.hierarchy import Hierarchy, VectorHierarchy
from unity_gym_bridge.envs.wrappers import FlattenObservation, NormalizeObservation

__all__ = ["FlattenObservation", "Hierarchy", "NormalizeObservation", "VectorHierarchy"]
