"""Run any Unity ML-Agents build as a Gymnasium or PettingZoo environment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unity_gym_bridge.core.errors import (
    FileFormatError,
    LaunchError,
    LimitError,
    NonFiniteError,
    PlaybackError,
    PlayerExitedError,
    PlayerTimeoutError,
    ProtocolError,
    SceneMismatchError,
    UnityError,
    UnityWarning,
)
from unity_gym_bridge.core.limits import Limits
from unity_gym_bridge.core.scene_spec import SceneSpec
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.core.step_result import BatchedStepResult, StepResult
from unity_gym_bridge.envs.multi_agent import make_aec, make_parallel
from unity_gym_bridge.envs.pool import Decisions, PoolStep, Terminals, UnityPoolEnv, make_pool
from unity_gym_bridge.envs.registration import register_ids as _register_ids
from unity_gym_bridge.envs.single import UnityEnv, make
from unity_gym_bridge.envs.vector import UnityVectorEnv, make_vec
from unity_gym_bridge.experience.demos import DemoEpisode, load_demos
from unity_gym_bridge.experience.evaluation import Evaluation, evaluate
from unity_gym_bridge.protocol.parameters import Gaussian, MultiRange, Uniform
from unity_gym_bridge.protocol.statistics import Stat
from unity_gym_bridge.runtime.counts import Counts
from unity_gym_bridge.runtime.inspection import inspect
from unity_gym_bridge.runtime.player import UnityPlayer, connect
from unity_gym_bridge.runtime.registry import close_all
from unity_gym_bridge.sanitizer import AgentSanitizer, SanitizedStep

if TYPE_CHECKING:
    from unity_gym_bridge import mock, side_channels, wrappers

__version__ = "0.1.0"

__all__ = [
    "ActionSpec",
    "AgentSanitizer",
    "BatchedStepResult",
    "BehaviorSpec",
    "Counts",
    "Decisions",
    "DemoEpisode",
    "Evaluation",
    "FileFormatError",
    "Gaussian",
    "LaunchError",
    "LimitError",
    "Limits",
    "MultiRange",
    "NonFiniteError",
    "PlaybackError",
    "PlayerExitedError",
    "PlayerTimeoutError",
    "PoolStep",
    "ProtocolError",
    "SanitizedStep",
    "SceneMismatchError",
    "SceneSpec",
    "SensorSpec",
    "Stat",
    "StepResult",
    "Terminals",
    "Uniform",
    "UnityEnv",
    "UnityError",
    "UnityPlayer",
    "UnityPoolEnv",
    "UnityVectorEnv",
    "UnityWarning",
    "close_all",
    "connect",
    "evaluate",
    "inspect",
    "load_demos",
    "make",
    "make_aec",
    "make_parallel",
    "make_pool",
    "make_vec",
    "mock",
    "side_channels",
    "wrappers",
]

_register_ids()


def __getattr__(name: str) -> Any:
    """Load the subpackages that most runs never use only when they are asked for."""
    if name in ("mock", "side_channels", "wrappers"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
