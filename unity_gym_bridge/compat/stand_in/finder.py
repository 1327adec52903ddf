"""The modules of `mlagents_envs`, each made at its first import from names of ours."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ROOT = "mlagents_envs"
_PROTOS = "protocol.generated.mlagents_compat_pb2"
_MESSAGES = "SideChannel IncomingMessage OutgoingMessage"
_ANALYTICS = {"compat.stand_in.channels": "DefaultTrainingAnalyticsSideChannel"}
_EXCEPTIONS = {
    "compat": """UnityException UnityEnvironmentException UnityCommunicationException
    UnityCommunicatorStoppedException UnityObservationException UnityActionException
    UnityTimeOutException UnitySideChannelException UnityWorkerInUseException
    UnityPolicyException"""
}
_BASE_ENV = {
    "compat.environment": "BaseEnv",
    "compat.specs": """ActionSpec ActionTuple _ActionTupleBase AgentId BehaviorMapping BehaviorName
    BehaviorSpec DimensionProperty GroupId ObservationSpec ObservationType""",
    "compat.steps": "DecisionStep DecisionSteps TerminalStep TerminalSteps",
}
_REGISTRY = {"compat.stand_in.absent": "default_registry UnityEnvRegistry"}
_PROTO_NAMES = {
    "agent_action": "AgentActionProto",
    "agent_info": "AgentInfoProto",
    "agent_info_action_pair": "AgentInfoActionPairProto",
    "brain_parameters": "BrainParametersProto ActionSpecProto",
    "demonstration_meta": "DemonstrationMetaProto",
    "observation": """ObservationProto CompressionTypeProto ObservationTypeProto NONE PNG DEFAULT
    GOAL_SIGNAL""",
    "space_type": "SpaceTypeProto discrete continuous",
    "training_analytics": "TrainingEnvironmentInitialized TrainingBehaviorInitialized",
}
_CHANNEL_NAMES = {
    "engine_configuration_channel": "EngineConfig EngineConfigurationChannel",
    "environment_parameters_channel": "EnvironmentParametersChannel",
    "float_properties_channel": "FloatPropertiesChannel",
    "incoming_message": "",
    "outgoing_message": "",
    "raw_bytes_channel": "RawBytesChannel",
    "side_channel": "",
}

# For each module, where its names come from. Scripts also import from a module what it has itself
# imported, such as ActionTuple from `environment`, so those names are there too.
MODULES: dict[str, dict[str, str]] = {
    "base_env": _BASE_ENV,
    "communicator_objects": {},
    **{f"communicator_objects.{key}_pb2": {_PROTOS: names} for key, names in _PROTO_NAMES.items()},
    "environment": {
        **_BASE_ENV,
        **_EXCEPTIONS,
        "compat.environment": "BaseEnv UnityEnvironment",
        "side_channels": "SideChannel",
    },
    "envs": {},
    "envs.unity_gym_env": {
        "compat.gym_wrapper": "ActionFlattener UnityGymException UnityToGymWrapper"
    },
    "exception": _EXCEPTIONS,
    "logging_util": {
        "compat.stand_in.logging_util": """get_logger set_log_level CRITICAL FATAL ERROR WARNING
        INFO DEBUG NOTSET"""
    },
    "registry": _REGISTRY,
    "registry.unity_env_registry": _REGISTRY,
    "rpc_communicator": {**_EXCEPTIONS, "compat.stand_in.absent": "RpcCommunicator"},
    "rpc_utils": {
        "compat.stand_in.rpc_utils": "behavior_spec_from_proto process_pixels steps_from_proto"
    },
    "side_channel": {"compat": _MESSAGES, **_ANALYTICS},
    **{
        f"side_channel.{key}": {"compat": f"{_MESSAGES} {names}"}
        for key, names in _CHANNEL_NAMES.items()
    },
    "side_channel.default_training_analytics_side_channel": _ANALYTICS,
    "side_channel.stats_side_channel": {
        "compat": "StatsAggregationMethod StatsSideChannel",
        "compat.stand_in.channels": "EnvironmentStats StatList",
    },
    "timers": {
        "compat.stand_in.timers": """GaugeNode TimerNode TimerStack add_metadata get_timer_root
        get_timer_stack_for_thread get_timer_tree hierarchical_timer merge_gauges reset_timers
        set_gauge timed"""
    },
}
_LAUNCHING = """communicator env_utils mock_communicator side_channel.side_channel_manager
registry.base_registry_entry registry.binary_utils registry.remote_registry_entry"""
_WIRE = """capabilities command custom_reset_parameters engine_configuration header unity_input
unity_message unity_output unity_rl_initialization_input unity_rl_initialization_output
unity_rl_input unity_rl_output unity_to_external"""
_PETTINGZOO = """env_helpers pettingzoo_env_factory unity_aec_env unity_parallel_env
unity_pettingzoo_base_env"""
# Upstream's other modules, and what to do without them.
ADVICE = {
    **dict.fromkeys(
        [
            *_LAUNCHING.split(),
            *(f"communicator_objects.{name}_pb2" for name in _WIRE.split()),
            "communicator_objects.unity_to_external_pb2_grpc",
        ],
        "It starts and talks to players in its own way. Use UnityEnvironment(file_name=...).",
    ),
    **dict.fromkeys(
        (f"envs.{name}" for name in _PETTINGZOO.split()),
        "For PettingZoo, use unity_gym_bridge.make_parallel(build) or make_aec(build).",
    ),
}


def serve(*, channels_last: bool) -> None:
    """Turn the module `mlagents_envs`, which is being imported, into the package."""
    root = sys.modules[_ROOT]
    vars(root).update(__path__=[], __getattr__=partial(_attribute, _ROOT))
    sys.meta_path.insert(0, _Finder(channels_last))


class _Finder(MetaPathFinder, Loader):
    def __init__(self, channels_last: bool) -> None:
        self._channels_last = channels_last

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root, _, name = fullname.partition(".")
        if root != _ROOT or not (name in MODULES or name in ADVICE):
            return None
        is_package = any(other.startswith(f"{name}.") for other in MODULES)
        return ModuleSpec(fullname, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        if name in ADVICE:
            raise ImportError(f"unity-gym-bridge has no {module.__name__}. {ADVICE[name]}")
        members = vars(module)
        for source, names in MODULES[name].items():
            owner = import_module(f"unity_gym_bridge.{source}")
            members.update({member: getattr(owner, member) for member in names.split()})
        if self._channels_last:
            others = import_module("unity_gym_bridge.compat.stand_in.channels_last")
            members.update({key: getattr(others, key) for key in others.__all__ if key in members})
        members["__getattr__"] = partial(_attribute, module.__name__)


def _attribute(module: str, name: str) -> ModuleType:
    """Upstream's modules import each other, so programs reach some that they never imported."""
    if f"{module}.{name}".partition(".")[2] not in MODULES:
        raise AttributeError(f"unity-gym-bridge's stand-in for {module} has no {name!r}")
    return import_module(f"{module}.{name}")
