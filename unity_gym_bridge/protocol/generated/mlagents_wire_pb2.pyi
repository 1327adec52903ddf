from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ActionSpec(_message.Message):
    __slots__ = ["discrete_branch_sizes", "num_continuous_actions", "num_discrete_actions"]
    DISCRETE_BRANCH_SIZES_FIELD_NUMBER: _ClassVar[int]
    NUM_CONTINUOUS_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    NUM_DISCRETE_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    discrete_branch_sizes: _containers.RepeatedScalarFieldContainer[int]
    num_continuous_actions: int
    num_discrete_actions: int
    def __init__(self, num_continuous_actions: _Optional[int] = ..., num_discrete_actions: _Optional[int] = ..., discrete_branch_sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class AgentAction(_message.Message):
    __slots__ = ["continuous_actions", "discrete_actions", "vector_actions"]
    CONTINUOUS_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    DISCRETE_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    continuous_actions: _containers.RepeatedScalarFieldContainer[float]
    discrete_actions: _containers.RepeatedScalarFieldContainer[int]
    vector_actions: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, vector_actions: _Optional[_Iterable[float]] = ..., continuous_actions: _Optional[_Iterable[float]] = ..., discrete_actions: _Optional[_Iterable[int]] = ...) -> None: ...

class AgentActionList(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedCompositeFieldContainer[AgentAction]
    def __init__(self, value: _Optional[_Iterable[_Union[AgentAction, _Mapping]]] = ...) -> None: ...

class AgentInfo(_message.Message):
    __slots__ = ["action_mask", "done", "group_id", "group_reward", "id", "max_step_reached", "observations", "reward"]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    action_mask: _containers.RepeatedScalarFieldContainer[bool]
    done: bool
    group_id: int
    group_reward: float
    id: int
    max_step_reached: bool
    observations: _containers.RepeatedCompositeFieldContainer[Observation]
    reward: float
    def __init__(self, reward: _Optional[float] = ..., done: bool = ..., max_step_reached: bool = ..., id: _Optional[int] = ..., action_mask: _Optional[_Iterable[bool]] = ..., observations: _Optional[_Iterable[_Union[Observation, _Mapping]]] = ..., group_id: _Optional[int] = ..., group_reward: _Optional[float] = ...) -> None: ...

class AgentInfoActionPair(_message.Message):
    __slots__ = ["action_info", "agent_info"]
    ACTION_INFO_FIELD_NUMBER: _ClassVar[int]
    AGENT_INFO_FIELD_NUMBER: _ClassVar[int]
    action_info: AgentAction
    agent_info: AgentInfo
    def __init__(self, agent_info: _Optional[_Union[AgentInfo, _Mapping]] = ..., action_info: _Optional[_Union[AgentAction, _Mapping]] = ...) -> None: ...

class AgentInfoList(_message.Message):
    __slots__ = ["value"]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: _containers.RepeatedCompositeFieldContainer[AgentInfo]
    def __init__(self, value: _Optional[_Iterable[_Union[AgentInfo, _Mapping]]] = ...) -> None: ...

class BrainParameters(_message.Message):
    __slots__ = ["action_spec", "brain_name", "is_training", "vector_action_descriptions", "vector_action_size", "vector_action_space_type"]
    ACTION_SPEC_FIELD_NUMBER: _ClassVar[int]
    BRAIN_NAME_FIELD_NUMBER: _ClassVar[int]
    IS_TRAINING_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ACTION_DESCRIPTIONS_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ACTION_SIZE_FIELD_NUMBER: _ClassVar[int]
    VECTOR_ACTION_SPACE_TYPE_FIELD_NUMBER: _ClassVar[int]
    action_spec: ActionSpec
    brain_name: str
    is_training: bool
    vector_action_descriptions: _containers.RepeatedScalarFieldContainer[str]
    vector_action_size: _containers.RepeatedScalarFieldContainer[int]
    vector_action_space_type: int
    def __init__(self, vector_action_size: _Optional[_Iterable[int]] = ..., vector_action_descriptions: _Optional[_Iterable[str]] = ..., vector_action_space_type: _Optional[int] = ..., brain_name: _Optional[str] = ..., is_training: bool = ..., action_spec: _Optional[_Union[ActionSpec, _Mapping]] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ["base_rl_capabilities", "compressed_channel_mapping", "concatenated_png_observations", "hybrid_actions", "multi_agent_groups", "training_analytics", "variable_length_observation"]
    BASE_RL_CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    CONCATENATED_PNG_OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    HYBRID_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    MULTI_AGENT_GROUPS_FIELD_NUMBER: _ClassVar[int]
    TRAINING_ANALYTICS_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_LENGTH_OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    base_rl_capabilities: bool
    compressed_channel_mapping: bool
    concatenated_png_observations: bool
    hybrid_actions: bool
    multi_agent_groups: bool
    training_analytics: bool
    variable_length_observation: bool
    def __init__(self, base_rl_capabilities: bool = ..., concatenated_png_observations: bool = ..., compressed_channel_mapping: bool = ..., hybrid_actions: bool = ..., training_analytics: bool = ..., variable_length_observation: bool = ..., multi_agent_groups: bool = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ["action_mask", "done", "group_id", "group_reward", "id", "max_step_reached", "observations", "reward"]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    action_mask: _containers.RepeatedScalarFieldContainer[int]
    done: _containers.RepeatedScalarFieldContainer[int]
    group_id: _containers.RepeatedScalarFieldContainer[int]
    group_reward: _containers.RepeatedScalarFieldContainer[int]
    id: _containers.RepeatedScalarFieldContainer[int]
    max_step_reached: _containers.RepeatedScalarFieldContainer[int]
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    reward: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, reward: _Optional[_Iterable[int]] = ..., done: _Optional[_Iterable[int]] = ..., max_step_reached: _Optional[_Iterable[int]] = ..., id: _Optional[_Iterable[int]] = ..., action_mask: _Optional[_Iterable[int]] = ..., observations: _Optional[_Iterable[bytes]] = ..., group_id: _Optional[_Iterable[int]] = ..., group_reward: _Optional[_Iterable[int]] = ...) -> None: ...

class DemonstrationMeta(_message.Message):
    __slots__ = ["api_version", "demonstration_name", "mean_reward", "number_episodes", "number_steps"]
    API_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEMONSTRATION_NAME_FIELD_NUMBER: _ClassVar[int]
    MEAN_REWARD_FIELD_NUMBER: _ClassVar[int]
    NUMBER_EPISODES_FIELD_NUMBER: _ClassVar[int]
    NUMBER_STEPS_FIELD_NUMBER: _ClassVar[int]
    api_version: int
    demonstration_name: str
    mean_reward: float
    number_episodes: int
    number_steps: int
    def __init__(self, api_version: _Optional[int] = ..., demonstration_name: _Optional[str] = ..., number_steps: _Optional[int] = ..., number_episodes: _Optional[int] = ..., mean_reward: _Optional[float] = ...) -> None: ...

class Envelope(_message.Message):
    __slots__ = ["header", "unity_input", "unity_output"]
    class Answer(_message.Message):
        __slots__ = ["agent_actions", "command", "side_channel"]
        class AgentActionsEntry(_message.Message):
            __slots__ = ["key", "value"]
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: bytes
            def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
        AGENT_ACTIONS_FIELD_NUMBER: _ClassVar[int]
        COMMAND_FIELD_NUMBER: _ClassVar[int]
        SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
        agent_actions: _containers.ScalarMap[str, bytes]
        command: int
        side_channel: bytes
        def __init__(self, agent_actions: _Optional[_Mapping[str, bytes]] = ..., command: _Optional[int] = ..., side_channel: _Optional[bytes] = ...) -> None: ...
    class Input(_message.Message):
        __slots__ = ["rl_input"]
        RL_INPUT_FIELD_NUMBER: _ClassVar[int]
        rl_input: Envelope.Answer
        def __init__(self, rl_input: _Optional[_Union[Envelope.Answer, _Mapping]] = ...) -> None: ...
    class Output(_message.Message):
        __slots__ = ["rl_initialization_output", "rl_output"]
        RL_INITIALIZATION_OUTPUT_FIELD_NUMBER: _ClassVar[int]
        RL_OUTPUT_FIELD_NUMBER: _ClassVar[int]
        rl_initialization_output: InitializationOutput
        rl_output: Envelope.Step
        def __init__(self, rl_output: _Optional[_Union[Envelope.Step, _Mapping]] = ..., rl_initialization_output: _Optional[_Union[InitializationOutput, _Mapping]] = ...) -> None: ...
    class Records(_message.Message):
        __slots__ = ["value"]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, value: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Step(_message.Message):
        __slots__ = ["agent_infos", "environment_statistics", "side_channel"]
        class AgentInfosEntry(_message.Message):
            __slots__ = ["key", "value"]
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Envelope.Records
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Envelope.Records, _Mapping]] = ...) -> None: ...
        AGENT_INFOS_FIELD_NUMBER: _ClassVar[int]
        ENVIRONMENT_STATISTICS_FIELD_NUMBER: _ClassVar[int]
        SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
        agent_infos: _containers.MessageMap[str, Envelope.Records]
        environment_statistics: EnvironmentStatistics
        side_channel: bytes
        def __init__(self, agent_infos: _Optional[_Mapping[str, Envelope.Records]] = ..., side_channel: _Optional[bytes] = ..., environment_statistics: _Optional[_Union[EnvironmentStatistics, _Mapping]] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    UNITY_INPUT_FIELD_NUMBER: _ClassVar[int]
    UNITY_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    header: Header
    unity_input: Envelope.Input
    unity_output: Envelope.Output
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., unity_output: _Optional[_Union[Envelope.Output, _Mapping]] = ..., unity_input: _Optional[_Union[Envelope.Input, _Mapping]] = ...) -> None: ...

class EnvironmentStatistics(_message.Message):
    __slots__ = ["double_stat", "string_stat"]
    class DoubleStatEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class StringStatEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DOUBLE_STAT_FIELD_NUMBER: _ClassVar[int]
    STRING_STAT_FIELD_NUMBER: _ClassVar[int]
    double_stat: _containers.ScalarMap[str, float]
    string_stat: _containers.ScalarMap[str, str]
    def __init__(self, double_stat: _Optional[_Mapping[str, float]] = ..., string_stat: _Optional[_Mapping[str, str]] = ...) -> None: ...

class FloatData(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, data: _Optional[_Iterable[float]] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ["message", "status"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    message: str
    status: int
    def __init__(self, status: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class InitializationInput(_message.Message):
    __slots__ = ["capabilities", "communication_version", "num_areas", "package_version", "seed"]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATION_VERSION_FIELD_NUMBER: _ClassVar[int]
    NUM_AREAS_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    capabilities: Capabilities
    communication_version: str
    num_areas: int
    package_version: str
    seed: int
    def __init__(self, seed: _Optional[int] = ..., communication_version: _Optional[str] = ..., package_version: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ..., num_areas: _Optional[int] = ...) -> None: ...

class InitializationOutput(_message.Message):
    __slots__ = ["brain_parameters", "capabilities", "communication_version", "log_path", "name", "package_version"]
    BRAIN_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    COMMUNICATION_VERSION_FIELD_NUMBER: _ClassVar[int]
    LOG_PATH_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PACKAGE_VERSION_FIELD_NUMBER: _ClassVar[int]
    brain_parameters: _containers.RepeatedCompositeFieldContainer[BrainParameters]
    capabilities: Capabilities
    communication_version: str
    log_path: str
    name: str
    package_version: str
    def __init__(self, name: _Optional[str] = ..., communication_version: _Optional[str] = ..., log_path: _Optional[str] = ..., brain_parameters: _Optional[_Iterable[_Union[BrainParameters, _Mapping]]] = ..., package_version: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ["compressed_channel_mapping", "compressed_data", "compression_type", "dimension_properties", "float_data", "name", "observation_type", "shape"]
    COMPRESSED_CHANNEL_MAPPING_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_DATA_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_TYPE_FIELD_NUMBER: _ClassVar[int]
    DIMENSION_PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    FLOAT_DATA_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    compressed_channel_mapping: _containers.RepeatedScalarFieldContainer[int]
    compressed_data: bytes
    compression_type: int
    dimension_properties: _containers.RepeatedScalarFieldContainer[int]
    float_data: FloatData
    name: str
    observation_type: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., compression_type: _Optional[int] = ..., compressed_data: _Optional[bytes] = ..., float_data: _Optional[_Union[FloatData, _Mapping]] = ..., compressed_channel_mapping: _Optional[_Iterable[int]] = ..., dimension_properties: _Optional[_Iterable[int]] = ..., observation_type: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class PackedColumns(_message.Message):
    __slots__ = ["action_mask", "done", "group_id", "group_reward", "id", "max_step_reached", "reward"]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    action_mask: bytes
    done: bytes
    group_id: bytes
    group_reward: bytes
    id: bytes
    max_step_reached: bytes
    reward: bytes
    def __init__(self, reward: _Optional[bytes] = ..., done: _Optional[bytes] = ..., max_step_reached: _Optional[bytes] = ..., id: _Optional[bytes] = ..., action_mask: _Optional[bytes] = ..., group_id: _Optional[bytes] = ..., group_reward: _Optional[bytes] = ...) -> None: ...

class RLInput(_message.Message):
    __slots__ = ["agent_actions", "command", "side_channel"]
    class AgentActionsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AgentActionList
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AgentActionList, _Mapping]] = ...) -> None: ...
    AGENT_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    agent_actions: _containers.MessageMap[str, AgentActionList]
    command: int
    side_channel: bytes
    def __init__(self, agent_actions: _Optional[_Mapping[str, AgentActionList]] = ..., command: _Optional[int] = ..., side_channel: _Optional[bytes] = ...) -> None: ...

class RLOutput(_message.Message):
    __slots__ = ["agent_infos", "environment_statistics", "side_channel"]
    class AgentInfosEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AgentInfoList
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AgentInfoList, _Mapping]] = ...) -> None: ...
    AGENT_INFOS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_STATISTICS_FIELD_NUMBER: _ClassVar[int]
    SIDE_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    agent_infos: _containers.MessageMap[str, AgentInfoList]
    environment_statistics: EnvironmentStatistics
    side_channel: bytes
    def __init__(self, agent_infos: _Optional[_Mapping[str, AgentInfoList]] = ..., side_channel: _Optional[bytes] = ..., environment_statistics: _Optional[_Union[EnvironmentStatistics, _Mapping]] = ...) -> None: ...

class ShallowAgentInfo(_message.Message):
    __slots__ = ["action_mask", "complete", "done", "group_id", "group_reward", "id", "max_step_reached", "observations", "reward"]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    GROUP_ID_FIELD_NUMBER: _ClassVar[int]
    GROUP_REWARD_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_REACHED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATIONS_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    action_mask: _containers.RepeatedScalarFieldContainer[bool]
    complete: bool
    done: bool
    group_id: int
    group_reward: float
    id: int
    max_step_reached: bool
    observations: _containers.RepeatedScalarFieldContainer[bytes]
    reward: float
    def __init__(self, reward: _Optional[float] = ..., done: bool = ..., max_step_reached: bool = ..., id: _Optional[int] = ..., action_mask: _Optional[_Iterable[bool]] = ..., observations: _Optional[_Iterable[bytes]] = ..., group_id: _Optional[int] = ..., group_reward: _Optional[float] = ..., complete: bool = ...) -> None: ...

class UnityInput(_message.Message):
    __slots__ = ["rl_initialization_input", "rl_input"]
    RL_INITIALIZATION_INPUT_FIELD_NUMBER: _ClassVar[int]
    RL_INPUT_FIELD_NUMBER: _ClassVar[int]
    rl_initialization_input: InitializationInput
    rl_input: RLInput
    def __init__(self, rl_input: _Optional[_Union[RLInput, _Mapping]] = ..., rl_initialization_input: _Optional[_Union[InitializationInput, _Mapping]] = ...) -> None: ...

class UnityMessage(_message.Message):
    __slots__ = ["header", "unity_input", "unity_output"]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    UNITY_INPUT_FIELD_NUMBER: _ClassVar[int]
    UNITY_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    header: Header
    unity_input: UnityInput
    unity_output: UnityOutput
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., unity_output: _Optional[_Union[UnityOutput, _Mapping]] = ..., unity_input: _Optional[_Union[UnityInput, _Mapping]] = ...) -> None: ...

class UnityOutput(_message.Message):
    __slots__ = ["rl_initialization_output", "rl_output"]
    RL_INITIALIZATION_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    RL_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    rl_initialization_output: InitializationOutput
    rl_output: RLOutput
    def __init__(self, rl_output: _Optional[_Union[RLOutput, _Mapping]] = ..., rl_initialization_output: _Optional[_Union[InitializationOutput, _Mapping]] = ...) -> None: ...
