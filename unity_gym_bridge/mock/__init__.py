"""A stand-in for a Unity player, for tests and examples that run without Unity.

Pass a `Scene`, or "mock:NAME" for a built-in one, wherever a build is expected. `like` makes
one in the shape of your own build, and `write_build` turns any into an executable that any
ML-Agents client can launch.
"""

from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.build import write_build
from unity_gym_bridge.mock.lookalike import like
from unity_gym_bridge.mock.scene import Scene
from unity_gym_bridge.mock.scenes import load

__all__ = ["Agent", "Scene", "like", "load", "write_build"]
