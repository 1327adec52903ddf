"""Run any Unity ML-Agents build as a Gymnasium or PettingZoo environment."""

from importlib import import_module
from typing import TYPE_CHECKING

from unity_gym_bridge.core.errors import (
    FileFormatError,
    GameError,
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
from unity_gym_bridge.envs.registration import register_ids as _register_ids

if TYPE_CHECKING:
    from unity_gym_bridge import mock, side_channels, wrappers
    from unity_gym_bridge.core.arrays import Observation
    from unity_gym_bridge.core.limits import Limits
    from unity_gym_bridge.core.scene_spec import SceneSpec
    from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
    from unity_gym_bridge.core.step_result import BatchedStepResult, StepResult
    from unity_gym_bridge.envs.multi_agent import make_aec, make_parallel
    from unity_gym_bridge.envs.policies import Policy, PolicyWithMemory
    from unity_gym_bridge.envs.pool import Decisions, PoolStep, Terminals, UnityPoolEnv, make_pool
    from unity_gym_bridge.envs.single import UnityEnv, make
    from unity_gym_bridge.envs.vector import UnityVectorEnv, make_vec
    from unity_gym_bridge.envs.view import ViewOptions
    from unity_gym_bridge.experience.collector import Collector, PolicyOutput
    from unity_gym_bridge.experience.demos import DemoEpisode, load_demos
    from unity_gym_bridge.experience.evaluation import Evaluation, evaluate
    from unity_gym_bridge.experience.inspection import inspect
    from unity_gym_bridge.experience.statistics import EpisodeStatistics
    from unity_gym_bridge.experience.trajectory import Trajectory
    from unity_gym_bridge.export.exporter import export_onnx
    from unity_gym_bridge.export.policy import load_onnx
    from unity_gym_bridge.protocol.parameters import Gaussian, MultiRange, Uniform
    from unity_gym_bridge.protocol.statistics import Stat
    from unity_gym_bridge.runtime.builds import BuildLike
    from unity_gym_bridge.runtime.connect import UnityPlayer, connect
    from unity_gym_bridge.runtime.counts import Counts
    from unity_gym_bridge.runtime.options import PlayerOptions
    from unity_gym_bridge.runtime.registry import close_all
    from unity_gym_bridge.sanitizer import AgentSanitizer, SanitizedStep

__version__ = "0.1.0"

__all__ = [
    "ActionSpec",
    "AgentSanitizer",
    "BatchedStepResult",
    "BehaviorSpec",
    "BuildLike",
    "Collector",
    "Counts",
    "Decisions",
    "DemoEpisode",
    "EpisodeStatistics",
    "Evaluation",
    "FileFormatError",
    "GameError",
    "Gaussian",
    "LaunchError",
    "LimitError",
    "Limits",
    "MultiRange",
    "NonFiniteError",
    "Observation",
    "PlaybackError",
    "PlayerExitedError",
    "PlayerOptions",
    "PlayerTimeoutError",
    "Policy",
    "PolicyOutput",
    "PolicyWithMemory",
    "PoolStep",
    "ProtocolError",
    "SanitizedStep",
    "SceneMismatchError",
    "SceneSpec",
    "SensorSpec",
    "Stat",
    "StepResult",
    "Terminals",
    "Trajectory",
    "Uniform",
    "UnityEnv",
    "UnityError",
    "UnityPlayer",
    "UnityPoolEnv",
    "UnityVectorEnv",
    "UnityWarning",
    "ViewOptions",
    "close_all",
    "connect",
    "evaluate",
    "export_onnx",
    "inspect",
    "load_demos",
    "load_onnx",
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

# These load on first use, so that importing costs little more than Gymnasium does.
_SUBMODULES = ("mock", "side_channels", "wrappers")
_NAMES_BY_MODULE = {
    "core.arrays": ["Observation"],
    "core.limits": ["Limits"],
    "core.scene_spec": ["SceneSpec"],
    "core.specs": ["ActionSpec", "BehaviorSpec", "SensorSpec"],
    "core.step_result": ["BatchedStepResult", "StepResult"],
    "envs.multi_agent": ["make_aec", "make_parallel"],
    "envs.policies": ["Policy", "PolicyWithMemory"],
    "envs.view": ["ViewOptions"],
    "envs.pool": ["Decisions", "PoolStep", "Terminals", "UnityPoolEnv", "make_pool"],
    "envs.single": ["UnityEnv", "make"],
    "envs.vector": ["UnityVectorEnv", "make_vec"],
    "experience.collector": ["Collector", "PolicyOutput"],
    "experience.inspection": ["inspect"],
    "experience.statistics": ["EpisodeStatistics"],
    "experience.trajectory": ["Trajectory"],
    "experience.demos": ["DemoEpisode", "load_demos"],
    "experience.evaluation": ["Evaluation", "evaluate"],
    "export.exporter": ["export_onnx"],
    "export.policy": ["load_onnx"],
    "protocol.parameters": ["Gaussian", "MultiRange", "Uniform"],
    "protocol.statistics": ["Stat"],
    "runtime.counts": ["Counts"],
    "runtime.options": ["PlayerOptions"],
    "runtime.builds": ["BuildLike"],
    "runtime.connect": ["UnityPlayer", "connect"],
    "runtime.registry": ["close_all"],
    "sanitizer": ["AgentSanitizer", "SanitizedStep"],
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # type checkers would take any name for valid

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
